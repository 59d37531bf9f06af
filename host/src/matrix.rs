//! A tensor in host memory, and its copy on a device.

use cubecl::bytes::Bytes;
use cubecl::prelude::{Client, LaunchError};
use cubecl::server::{Handle, ServerError};
use rand::rngs::Xoshiro256PlusPlus;
use rand::{RngExt, SeedableRng};
use tilefeed_core::{DType, Error, Geometry, Matrix};

use crate::element::{decode, encode};

/// A tensor in host memory, laid out just as it will be on the device.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct HostMatrix {
    geometry: Geometry,
    bytes: Vec<u8>,
}

/// Bytes that do not hold the tensor that they are said to.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[allow(missing_docs, reason = "each message documents its variant and fields")]
#[non_exhaustive]
pub enum LengthError {
    #[error("a tensor of shape {shape:?} needs {needs} bytes, but there are {has}")]
    Short {
        shape: Vec<usize>,
        needs: usize,
        has: usize,
    },
    #[error(transparent)]
    Geometry(#[from] Error),
}

/// A launch or a copy failed on the device.
#[derive(Debug, thiserror::Error)]
#[error("{}", root_cause(.0))]
pub struct ReadError(pub Box<ServerError>);

/// What went wrong, without the layers of CubeCL that it passed through.
fn root_cause(error: &ServerError) -> String {
    match error {
        ServerError::Several { errors, .. } => {
            errors.iter().map(root_cause).collect::<Vec<_>>().join("\n")
        }
        ServerError::Unwritten { root, .. } => root_cause(root),
        ServerError::Generic { reason, .. }
        | ServerError::Launch(LaunchError::Unknown { reason, .. }) => reason.clone(),
        other => other.to_string(),
    }
}

impl HostMatrix {
    /// Takes little-endian bytes as they are.
    pub fn new(geometry: Geometry, bytes: Vec<u8>) -> Result<Self, LengthError> {
        geometry.check("the tensor")?;
        let (needs, has) = (length(&geometry), bytes.len());
        if has < needs {
            return Err(LengthError::Short {
                shape: geometry.shape,
                needs,
                has,
            });
        }
        Ok(Self { geometry, bytes })
    }

    /// A tensor with every bit set, which is NaN in each float type; with `margin` more bytes of
    /// the same behind it. Tiles are zeros instead, as their padding has to be.
    pub fn poisoned(geometry: Geometry, margin: usize) -> Self {
        let mut bytes = vec![0xFF; length(&geometry) + margin];
        if geometry.tiles.is_some() {
            bytes[geometry.offset * geometry.dtype.size() as usize..length(&geometry)].fill(0);
        }
        Self { geometry, bytes }
    }

    /// Values that are uniform in [-1, 1), or over the whole of `i8`, and depend on `seed` alone.
    pub fn random(geometry: Geometry, seed: u64) -> Self {
        let reach = reach(geometry.dtype);
        let mut random = Xoshiro256PlusPlus::seed_from_u64(seed);
        Self::poisoned(geometry, 0).filled(|| random.random_range(-reach..reach))
    }

    /// Scales that are within a factor of four of each other, and leave a [random](Self::random)
    /// operand of this type in [-1, 1].
    pub fn random_scales(geometry: Geometry, operand: DType, seed: u64) -> Self {
        let reach = reach(operand);
        let mut random = Xoshiro256PlusPlus::seed_from_u64(seed);
        Self::poisoned(geometry, 0).filled(|| random.random_range(0.25..1.0) / reach)
    }

    /// Integers from -2 to 2. For a long K, see [`integer_matmul`](crate::integer_matmul).
    pub fn integers(geometry: Geometry, seed: u64) -> Self {
        let mut random = Xoshiro256PlusPlus::seed_from_u64(seed);
        Self::poisoned(geometry, 0).filled(|| random.random_range(-2..=2).into())
    }

    /// Sets the elements in row-major order, rounding each, and leaves what lies between them.
    pub fn filled(mut self, mut next: impl FnMut() -> f64) -> Self {
        let dtype = self.geometry.dtype;
        each_byte_offset(&self.geometry, &mut |at| {
            encode(dtype, next(), &mut self.bytes[at..])
        });
        self
    }

    /// Has `fill` make the matrix; or its transpose, as the flag then says, if it is column-major.
    /// Filled by rows, every element of a large one would miss the cache.
    pub fn in_memory_order(geometry: Geometry, fill: impl FnOnce(Geometry, bool) -> Self) -> Self {
        match geometry.strides[..] {
            [.., 1, pitch] if pitch > 1 => fill(geometry.transposed(), true).transposed(),
            _ => fill(geometry, false),
        }
    }

    /// Each element from its row, counted through all batches, and its column.
    pub(crate) fn from_fn(geometry: Geometry, element: impl Fn(usize, usize) -> f64) -> Self {
        Self::in_memory_order(geometry, |stored, is_transposed| {
            let &[lines, length] = stored.shape.last_chunk().unwrap_or(&[1, 1]);
            let mut places = (0..).flat_map(|line| (0..length).map(move |along| (line, along)));
            Self::poisoned(stored, 0).filled(|| match places.next().unwrap_or_default() {
                (line, along) if is_transposed => {
                    element(line / lines * length + along, line % lines)
                }
                (line, along) => element(line, along),
            })
        })
    }

    /// The same elements, bit for bit, in another geometry of the same shape and type.
    fn relaid(&self, geometry: Geometry) -> Self {
        let mut relaid = Self::poisoned(geometry, 0);
        let (from, to) = (&self.geometry, &relaid.geometry);
        let size = from.dtype.size() as usize;
        each_row(&from.shape, |index| {
            let (source, target) = (byte_offset(from, index), byte_offset(to, index));
            for (read, write) in column_offsets(from).zip(column_offsets(to)) {
                relaid.bytes[target + write..][..size]
                    .copy_from_slice(&self.bytes[source + read..][..size]);
            }
        });
        relaid
    }

    /// A weight `[.., K, N]` stored in tiles of `tile = [N, K]` elements, K contiguous, so that a
    /// stage is whole tiles and each is one run of memory.
    pub fn packed(&self, tile: [usize; 2]) -> Result<Self, Error> {
        let turned = self.geometry.clone().transposed();
        Ok(self.relaid(Geometry::tiled(&turned.shape, tile, turned.dtype)?.transposed()))
    }

    /// The same memory, under another geometry of the same elements.
    pub(crate) fn viewed_as(self, geometry: Geometry) -> Self {
        Self { geometry, ..self }
    }

    /// The same memory with rows and columns exchanged.
    pub fn transposed(self) -> Self {
        Self {
            geometry: self.geometry.transposed(),
            ..self
        }
    }

    /// Where the elements lie in [`bytes`](Self::bytes).
    pub fn geometry(&self) -> &Geometry {
        &self.geometry
    }

    /// The memory.
    pub fn bytes(&self) -> &[u8] {
        &self.bytes
    }

    /// The memory, without a copy.
    pub fn into_bytes(self) -> Vec<u8> {
        self.bytes
    }

    /// The element at `index`.
    pub fn get(&self, index: &[usize]) -> f64 {
        decode(
            self.geometry.dtype,
            &self.bytes[byte_offset(&self.geometry, index)..],
        )
    }

    /// The element at `index`, once the tensor is broadcast to that rank.
    pub(crate) fn broadcast(&self, index: &[usize]) -> f64 {
        let shape = &self.geometry.shape;
        let index = &index[index.len() - shape.len()..];
        if !shape.contains(&1) {
            return self.get(index);
        }
        let own = index
            .iter()
            .zip(shape)
            .map(|(&i, &extent)| i.min(extent - 1));
        self.get(&Vec::from_iter(own))
    }

    /// Visits the elements in row-major order.
    pub fn for_each(&self, mut visit: impl FnMut(f64)) {
        each_byte_offset(&self.geometry, &mut |at| {
            visit(decode(self.geometry.dtype, &self.bytes[at..]))
        });
    }

    /// The first byte outside the elements that differs from `before`'s.
    pub fn first_stray_write(&self, before: &Self) -> Option<usize> {
        let [after, before] = [self, before].map(|matrix| matrix.clone().filled(|| 0.0).bytes);
        after
            .iter()
            .zip(&before)
            .position(|(after, before)| after != before)
    }

    /// The memory padded for a device, which copies whole words and may not bind nothing.
    fn words(&self) -> Bytes {
        let padding = self.bytes.len().max(1).next_multiple_of(4) - self.bytes.len();
        Bytes::from_bytes_vec([&self.bytes[..], &[0xFF; 4][..padding]].concat())
    }

    /// Copies the tensor to a device.
    pub fn upload(&self, client: &Client) -> DeviceMatrix {
        let handle = client.create(self.words());
        DeviceMatrix {
            handle,
            geometry: self.geometry.clone(),
        }
    }
}

/// A tensor on a device, with the handle that reads it back.
#[derive(Clone, Debug)]
pub struct DeviceMatrix {
    /// The memory.
    pub handle: Handle,
    /// Where the elements lie in it.
    pub geometry: Geometry,
}

impl DeviceMatrix {
    /// Room for a tensor, with whatever was there before.
    pub fn empty(client: &Client, geometry: Geometry) -> Self {
        Self {
            handle: client.empty(length(&geometry).max(1).next_multiple_of(4)),
            geometry,
        }
    }

    /// As an operand or an output.
    pub fn matrix(&self) -> Matrix {
        Matrix::with_geometry(&self.handle, self.geometry.clone())
    }

    /// Copies a tensor of the same geometry over this one, which clears any failure that it carries.
    pub fn overwrite(&self, client: &Client, contents: &HostMatrix) {
        client.write(&self.handle, contents.words());
    }

    /// Waits for all that writes the tensor, and copies it to the host.
    pub fn download(&self, client: &Client) -> Result<HostMatrix, ReadError> {
        let bytes = client
            .read_one(self.handle.clone())
            .map_err(|error| ReadError(error.into()))?;
        Ok(HostMatrix {
            geometry: self.geometry.clone(),
            bytes: bytes.to_vec(),
        })
    }
}

/// The largest magnitude of a random element.
fn reach(dtype: DType) -> f64 {
    if dtype.is_integer() {
        dtype.largest()
    } else {
        1.0
    }
}

fn length(geometry: &Geometry) -> usize {
    (geometry.offset + geometry.span()) * geometry.dtype.size() as usize
}

fn byte_offset(geometry: &Geometry, index: &[usize]) -> usize {
    (geometry.offset + geometry.position(index)) * geometry.dtype.size() as usize
}

/// Bytes from the start of a row to each of its elements.
fn column_offsets(geometry: &Geometry) -> impl Iterator<Item = usize> + use<> {
    let size = geometry.dtype.size() as usize;
    let [columns, stride] =
        [&geometry.shape, &geometry.strides].map(|dims| dims.last().copied().unwrap_or(1));
    let (side, beside) =
        (geometry.tiles).map_or((columns.max(1), 0), |it| (it.shape[1], it.strides[1]));
    (0..columns.div_ceil(side)).flat_map(move |tile| {
        let width = side.min(columns - tile * side);
        (0..width).map(move |column| (tile * beside + column * stride) * size)
    })
}

/// Visits the index of each row's first element, in order.
fn each_row(shape: &[usize], mut visit: impl FnMut(&[usize])) {
    if shape.contains(&0) {
        return;
    }
    let outer = &shape[..shape.len().saturating_sub(1)];
    let mut index = vec![0; shape.len()];
    for row in 0..outer.iter().product() {
        unravel(row, outer, &mut index);
        visit(&index);
    }
}

/// Writes the position along each of `extents` of a row-major `flat` index to the start of `index`.
pub(crate) fn unravel(mut flat: usize, extents: &[usize], index: &mut [usize]) {
    for (position, extent) in index.iter_mut().zip(extents).rev() {
        (*position, flat) = (flat % extent, flat / extent);
    }
}

fn each_byte_offset(geometry: &Geometry, visit: &mut dyn FnMut(usize)) {
    each_row(&geometry.shape, |index| {
        let row = byte_offset(geometry, index);
        column_offsets(geometry).for_each(|column| visit(row + column));
    });
}
