//! What every access to memory goes through: bounds, alignment, the checker and the counters.

use std::ops::Range;

use super::{Cluster, Result, Step};
use crate::{
    FaultKind::{Misaligned, OutOfBounds},
    check::{Agent, Stamp},
    lanes::{LANES, Mask, Row, each},
    program::{ANY_ALLOCATION, BUFFER_ORIGIN, BUFFER_SHIFT, RANK_SHIFT},
    storage::Span,
};

const SECTOR: u64 = 32;
const BANKS: usize = 32;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Direction {
    Read,
    Write,
}

impl Direction {
    pub fn verb(self) -> &'static str {
        match self {
            Direction::Read => "read",
            Direction::Write => "wrote",
        }
    }
}

/// The size of an access, and the alignment that it needs: a power of two.
#[derive(Clone, Copy)]
pub struct Extent {
    pub size: u32,
    pub alignment: u32,
}

impl Extent {
    pub fn aligned(size: u32, alignment: u32) -> Extent {
        Extent { size, alignment }
    }

    /// A vector is aligned to its size, up to the widest load there is.
    pub fn natural(size: usize) -> Extent {
        Extent::aligned(size as u32, 1 << size.trailing_zeros().min(4))
    }
}

impl Cluster<'_> {
    /// The host memory behind a global address.
    #[inline]
    pub(super) fn global(
        &self,
        step: Step,
        address: u64,
        extent: Extent,
        way: Direction,
    ) -> Result<Span> {
        let buffer = (address >> BUFFER_SHIFT).wrapping_sub(1) as usize;
        let place = self.launch.arguments.get(buffer).map(|argument| {
            let start = BUFFER_ORIGIN + u64::from(argument.misalignment);
            (
                argument.span,
                (address % (1 << BUFFER_SHIFT)).wrapping_sub(start) as i64,
            )
        });
        let span = place.and_then(|(all, offset)| all.part(offset as usize, extent.size as usize));
        match span {
            Some(span) if address as u32 & (extent.alignment - 1) == 0 => Ok(span),
            _ => {
                let place = place.map_or("at an address in no buffer".into(), |(all, offset)| {
                    format!("at byte {offset} of buffer {buffer}, which has {}", all.len)
                });
                Err(self.bad_address(step, extent, way, span.is_some(), place))
            }
        }
    }

    /// The range of a shared address, which must lie in `allocation` or in [`ANY_ALLOCATION`].
    #[inline]
    pub(super) fn shared(
        &self,
        step: Step,
        (address, allocation): (u32, u32),
        extent: Extent,
        way: Direction,
    ) -> Result<Range<usize>> {
        let all = &self.program.shared;
        let allocation = match allocation {
            ANY_ALLOCATION => all.iter().rev().find(|it| it.addresses.start <= address),
            index => all.get(index as usize),
        };
        let end = address.saturating_add(extent.size);
        let inside =
            allocation.is_some_and(|it| it.addresses.start <= address && end <= it.addresses.end);
        if inside && address & (extent.alignment - 1) == 0 {
            return Ok(address as usize..end as usize);
        }
        let place = allocation.map_or(
            format!("at shared address {address}, in no allocation"),
            |it| {
                let offset = address.wrapping_sub(it.addresses.start) as i32;
                format!(
                    "at byte {offset} of {}, which has {}",
                    it.name,
                    it.addresses.len()
                )
            },
        );
        Err(self.bad_address(step, extent, way, inside, place))
    }

    #[cold]
    fn bad_address(
        &self,
        step: Step,
        extent: Extent,
        way: Direction,
        inside: bool,
        place: String,
    ) -> crate::Fault {
        let Extent { size, alignment } = extent;
        let what = format!("{} {size} bytes {place}", way.verb());
        match inside {
            true => self.fail(
                Misaligned,
                step,
                format!("{what}; the address must be a multiple of {alignment}"),
            ),
            false => self.fail(OutOfBounds, step, what),
        }
    }

    /// The cube that a `shared::cluster` address names, and the address within it.
    pub(super) fn in_cluster(&self, step: Step, address: u32) -> Result<(usize, u32)> {
        let rank = ((address >> RANK_SHIFT) as usize)
            .checked_sub(1)
            .unwrap_or(step.cube);
        if rank >= self.cubes.len() {
            let why = format!(
                "used the shared memory of rank {rank} in a cluster of {}",
                self.cubes.len()
            );
            return Err(self.fail(OutOfBounds, step, why));
        }
        Ok((rank, address % (1 << RANK_SHIFT)))
    }

    /// The stamp of an access that the step's lanes make now.
    pub(super) fn stamp(&self, step: Step, agent: Agent) -> Stamp {
        Stamp {
            agent,
            plane: step.plane as u16,
            lanes: step.mask,
            together: false,
            time: self.planes[step.plane].view.time,
            site: step.site,
        }
    }

    /// Shows the checker an access to the shared memory of `cube`.
    #[inline]
    pub(super) fn witness(
        &mut self,
        cube: usize,
        bytes: &Range<usize>,
        stamp: &Stamp,
        way: Direction,
    ) -> Result {
        let (shadow, view) = (
            &mut self.cubes[cube].shadow,
            &self.planes[usize::from(stamp.plane)].view,
        );
        let (address, len) = (bytes.start as u32, bytes.len() as u32);
        let conflict = match way {
            Direction::Read => shadow.read(address, len, view, stamp),
            Direction::Write => shadow.write(address, len, view, stamp),
        };
        match conflict {
            None => Ok(()),
            Some(conflict) => self.report(cube, conflict, stamp, way),
        }
    }

    /// Counts one request to global memory, made of `(address, size)` parts.
    pub(super) fn count_global(&mut self, parts: impl Iterator<Item = (u64, u32)>, way: Direction) {
        if self.launch.watch.is_none() {
            return;
        }
        let (mut bytes, mut sectors) = (0, Vec::new());
        for (address, size) in parts.filter(|&(_, size)| size > 0) {
            bytes += u64::from(size);
            sectors.extend(address / SECTOR..(address + u64::from(size)).div_ceil(SECTOR));
        }
        sectors.sort_unstable();
        sectors.dedup();
        let counters = &mut self.watched.counters;
        let (byte_count, sector_count) = match way {
            Direction::Read => (
                &mut counters.global_bytes_read,
                &mut counters.global_sectors_read,
            ),
            Direction::Write => (
                &mut counters.global_bytes_written,
                &mut counters.global_sectors_written,
            ),
        };
        *byte_count += bytes;
        *sector_count += sectors.len() as u64;
    }

    /// Counts a plane's access to shared memory. It is served 128 bytes at a time: all lanes at
    /// once for words, 16 lanes for pairs, and 8 for anything wider.
    pub(super) fn count_shared(&mut self, mask: Mask, addresses: &Row, size: u32) {
        if self.launch.watch.is_none() {
            return;
        }
        let words = size.div_ceil(4).min(4);
        let together = LANES / words.next_power_of_two() as usize;
        for piece in 0..size.div_ceil(16) {
            for first in (0..LANES).step_by(together) {
                let lanes = each(mask).filter(|lane| (first..first + together).contains(lane));
                let starts = lanes.map(|lane| addresses[lane] / 4 + 4 * piece);
                let mut wanted: Vec<u32> = starts.flat_map(|start| start..start + words).collect();
                wanted.sort_unstable();
                wanted.dedup();
                let mut turns = [0u64; BANKS];
                wanted
                    .iter()
                    .for_each(|&word| turns[word as usize % BANKS] += 1);
                if let Some(turns @ 1..) = turns.into_iter().max() {
                    self.watched.counters.shared_accesses += 1;
                    self.watched.counters.bank_conflicts += turns - 1;
                }
            }
        }
    }
}
