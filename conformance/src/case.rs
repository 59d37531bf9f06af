//! One product, and the run that tells whether it comes out right.

use cubecl::prelude::Client;
use tilefeed::host::{Coverage, DeviceMatrix, HostMatrix, Reference, Tolerance};
use tilefeed::{
    DType, Decline, Device, Geometry, Layout, Matmul, Pins, Plan, Registry, Scaling, Shape,
};
use tilefeed_core::catch_panic;

use crate::tf32;

/// Bytes of NaN before and behind every tensor.
const MARGIN: usize = 256;

/// A product to run, with the parts of its plan that it is about.
#[derive(Clone, Debug)]
pub struct Case {
    /// Unique in the suite, and free of spaces.
    pub name: String,
    /// The tensors. Each is given NaN in all its padding and on both sides.
    pub matmul: Matmul<Geometry>,
    /// What they hold.
    pub data: Data,
    /// What is fixed of the plan.
    pub pins: Pins,
    /// Whether f32 may be multiplied as TF32.
    pub allow_tf32: bool,
    /// Whether C is the output itself.
    pub in_place: bool,
}

/// What the tensors of a case hold.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Data {
    /// Small integers from this seed. The result must be exact.
    Integers(u64),
    /// Uniform values from this seed. The result must be within the rounding bound.
    Uniform(u64),
    /// Ones, whose sum outgrows a 16-bit accumulator.
    Ones,
    /// -128 in int8 operands, whose products are then the largest, and ones elsewhere.
    LowestInt8,
    /// A square identity times 0, 1, 2, ..., which TF32 cannot hold.
    IdentityTimesCount,
    /// NaNs, infinities, and the ends of f32's range, for an M and N of 24. Each must become what the
    /// manual says of TF32.
    Tf32Edges,
}

/// What became of a case.
#[derive(Clone, Debug, serde::Serialize, serde::Deserialize)]
pub enum Outcome {
    /// It ran under this plan, and was right.
    Passed(Plan),
    /// No plan was valid, for this reason.
    Declined(String),
    /// The result was wrong, the device reported a fault, or a plug-in panicked.
    Failed(String),
}

impl Case {
    /// A dense product of integers. `layout` is `r` or `c` for each of A and B.
    pub fn new(name: impl Into<String>, [m, n, k]: [usize; 3], dtype: DType, layout: &str) -> Self {
        let operand = |shape: [usize; 2], column_major| match column_major {
            true => Geometry::row_major(&[shape[1], shape[0]], dtype).transposed(),
            false => Geometry::row_major(&shape, dtype),
        };
        let (a, b) = (
            operand([m, k], layout.starts_with('c')),
            operand([k, n], layout.ends_with('c')),
        );
        Self {
            name: name.into(),
            matmul: Matmul::new(a, b, Geometry::row_major(&[m, n], dtype)),
            data: Data::Integers(1),
            pins: Pins::default(),
            allow_tf32: false,
            in_place: false,
        }
    }

    /// Gives 8-bit operands scales, and an output of f32. It comes before `batched`.
    pub fn scaled(self, scaling: Scaling) -> Self {
        self.with(|it| {
            let shape = Shape::new(it.a.shape[0], it.b.shape[1], it.a.shape[1]);
            it.out.dtype = DType::F32;
            let scaled = shape.scaled_matmul(Layout::RC, it.a.dtype, scaling);
            (it.scale_a, it.block_a) = (scaled.scale_a, scaled.block_a);
            (it.scale_b, it.block_b) = (scaled.scale_b, scaled.block_b);
        })
    }

    /// Pads the pitch of A, B and the output to a multiple of `bytes`. It comes before `batched`.
    pub fn padded(mut self, bytes: usize) -> Self {
        for tensor in [&mut self.matmul.a, &mut self.matmul.b, &mut self.matmul.out] {
            let multiple = (bytes / tensor.dtype.size() as usize).max(1);
            let pitch = usize::from(tensor.strides[1] != 1);
            tensor.strides[pitch] = tensor.strides[pitch].next_multiple_of(multiple);
        }
        self
    }

    /// Gives A, B and the output one more batch dimension, outermost, of these extents.
    pub fn batched(mut self, a: usize, b: usize) -> Self {
        let out = if a == 1 { b } else { a };
        for (tensor, extent) in [
            (&mut self.matmul.a, a),
            (&mut self.matmul.b, b),
            (&mut self.matmul.out, out),
        ] {
            // A multiple of the pitch, so that every batch is as well aligned as the first.
            let pitch = tensor.strides.iter().copied().fold(1, usize::max);
            tensor
                .strides
                .insert(0, tensor.span().next_multiple_of(pitch));
            tensor.shape.insert(0, extent);
        }
        self
    }

    /// Changes the tensors.
    pub fn with(mut self, change: impl FnOnce(&mut Matmul<Geometry>)) -> Self {
        change(&mut self.matmul);
        self
    }

    /// Fixes more of the plan.
    pub fn pin(mut self, change: impl FnOnce(&mut Pins)) -> Self {
        change(&mut self.pins);
        self
    }

    /// Changes what the tensors hold.
    pub fn holding(self, data: Data) -> Self {
        Self { data, ..self }
    }

    /// Allows TF32.
    pub fn tf32(self) -> Self {
        Self {
            allow_tf32: true,
            ..self
        }
    }

    /// `registry` under this case's pins.
    pub fn registry(&self, registry: &Registry) -> Registry {
        registry
            .clone()
            .pinned(self.pins)
            .allow_tf32(self.allow_tf32)
    }

    /// Multiplies, and holds every element against the reference and every other byte against
    /// what was there before.
    pub fn run(&self, client: &Client, registry: &Registry) -> Outcome {
        let registry = self.registry(registry);
        if let Some(how) = self.panic_in_planning(client, &registry) {
            return Outcome::Failed(how);
        }
        catch_panic(|| self.multiply(client, &registry))
            .unwrap_or_else(|message| Outcome::Failed(format!("panicked: {message}")))
    }

    /// Selection passes over a plan for which a plug-in panics. A case that pins the plug-in must not.
    fn panic_in_planning(&self, client: &Client, registry: &Registry) -> Option<String> {
        let Pins { strategy, role, .. } = self.pins;
        let pinned: Vec<_> = strategy
            .iter()
            .flat_map(|pair| pair.0)
            .chain(role)
            .collect();
        let problem = self.matmul.problem().ok().filter(|_| !pinned.is_empty())?;
        let candidates = registry.candidates(&Device::new(client), &problem);
        candidates.iter().find_map(|it| match &it.cost {
            Err(panic @ Decline::Panicked { plugin, .. }) if pinned.contains(plugin) => {
                Some(format!("under {}: {panic}", it.plan))
            }
            _ => None,
        })
    }

    fn multiply(&self, client: &Client, registry: &Registry) -> Outcome {
        let host = self.tensors();
        let device = host.map(|tensor| tensor.upload(client));
        let mut matmul = device.map(DeviceMatrix::matrix);
        if self.in_place {
            matmul.c = Some(matmul.out.clone());
        }
        match registry.launch(client, &matmul) {
            Ok(plan) => match self.judge(client, &host, &device.out, &plan) {
                Ok(()) => Outcome::Passed(plan),
                Err(how) => Outcome::Failed(format!("under {plan}: {how}")),
            },
            Err(error @ tilefeed::Error::NoPlan(_)) => Outcome::Declined(error.to_string()),
            Err(error) => Outcome::Failed(error.to_string()),
        }
    }

    fn judge(
        &self,
        client: &Client,
        host: &Matmul<HostMatrix>,
        out: &DeviceMatrix,
        plan: &Plan,
    ) -> Result<(), String> {
        let out = out.download(client).map_err(|error| error.to_string())?;
        if self.data == Data::Tf32Edges {
            return tf32::judge(&out, plan);
        }
        let reference = Reference::new(&host.map(|tensor| tensor), Coverage::All)
            .map_err(|error| error.to_string())?;
        let tolerance = match self.data {
            Data::Uniform(_) => {
                let problem = self.matmul.problem().map_err(|error| error.to_string())?;
                Tolerance::of(plan, &Device::new(client), &problem)
                    .map_err(|error| error.to_string())?
            }
            _ => Tolerance::Exact,
        };
        let verdict = reference.on(client).check(&out, tolerance);
        if verdict.wrong > 0 {
            return Err(verdict.to_string());
        }
        match out.first_stray_write(&host.out) {
            Some(byte) => Err(format!(
                "byte {byte} of the output's buffer is no element of it, and was written"
            )),
            None => Ok(()),
        }
    }

    fn tensors(&self) -> Matmul<HostMatrix> {
        let mut count = 0;
        let mut tensors = self.matmul.map(|geometry| {
            count += 1;
            let dense = Geometry::row_major(&geometry.shape, geometry.dtype);
            let values = match self.data {
                Data::Integers(seed) => HostMatrix::integers(dense, 8 * seed + count),
                Data::Uniform(seed) => HostMatrix::random(dense, 8 * seed + count),
                Data::LowestInt8 if geometry.dtype == DType::I8 => {
                    HostMatrix::poisoned(dense, 0).filled(|| -128.0)
                }
                Data::Ones | Data::LowestInt8 | Data::Tf32Edges => {
                    HostMatrix::poisoned(dense, 0).filled(|| 1.0)
                }
                Data::IdentityTimesCount => {
                    let (mut indices, side) = (0u32.., geometry.shape[0] as u32);
                    let value = |i| {
                        if count == 1 {
                            u32::from(i % (side + 1) == 0)
                        } else {
                            i
                        }
                    };
                    HostMatrix::poisoned(dense, 0).filled(|| indices.next().map_or(0, value).into())
                }
            };
            let mut elements = Vec::new();
            values.for_each(|value| elements.push(value));
            let mut elements = elements.into_iter();
            guarded(geometry).filled(|| elements.next().unwrap_or(f64::NAN))
        });
        if self.in_place {
            tensors.c = Some(tensors.out.clone());
        } else {
            tensors.out = guarded(&self.matmul.out);
        }
        if self.data == Data::Tf32Edges {
            tf32::fill(&mut tensors);
        }
        // What has a factor of zero must not be read.
        if tensors.alpha == 0.0 {
            (tensors.a, tensors.b) = (guarded(&self.matmul.a), guarded(&self.matmul.b));
        }
        if tensors.beta == 0.0 {
            tensors.c = self.matmul.c.as_ref().map(guarded);
        }
        tensors
    }
}

/// NaN throughout, in the padding of stored tiles too, and on both sides.
fn guarded(geometry: &Geometry) -> HostMatrix {
    let size = geometry.dtype.size() as usize;
    let geometry = Geometry {
        offset: geometry.offset + MARGIN / size,
        ..geometry.clone()
    };
    let bytes = vec![0xFF; (geometry.offset + geometry.span()) * size + MARGIN];
    HostMatrix::new(geometry, bytes).expect("the bytes cover the span")
}
