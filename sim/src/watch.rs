//! Looking at launches from outside: counting their traffic, and running past known findings.

use std::{
    collections::HashMap,
    ops::AddAssign,
    sync::{LazyLock, Mutex, MutexGuard, PoisonError},
};

use cubecl_environment::stream::StreamId;

use crate::{Fault, FaultKind, Model};

/// The memory traffic of some launches.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Counters {
    /// Kernels run.
    pub launches: u64,
    /// Bytes that loads, cp.async and TMA asked of global memory. Zero fill is not counted.
    pub global_bytes_read: u64,
    /// Bytes that stores and TMA gave to global memory.
    pub global_bytes_written: u64,
    /// The 32-byte sectors that those reads touched, once for each plane access or TMA row.
    pub global_sectors_read: u64,
    /// The same for writes.
    pub global_sectors_written: u64,
    /// The turns that planes' shared-memory accesses would take with no bank conflict.
    pub shared_accesses: u64,
    /// The further turns that they take because lanes want different words of one bank.
    pub bank_conflicts: u64,
}

impl AddAssign for Counters {
    fn add_assign(&mut self, other: Counters) {
        self.launches += other.launches;
        self.global_bytes_read += other.global_bytes_read;
        self.global_bytes_written += other.global_bytes_written;
        self.global_sectors_read += other.global_sectors_read;
        self.global_sectors_written += other.global_sectors_written;
        self.shared_accesses += other.shared_accesses;
        self.bank_conflicts += other.bank_conflicts;
    }
}

/// What [`Model::watch`] saw.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct Watched {
    /// The traffic of every launch, summed.
    pub counters: Counters,
    /// The first finding of each kind that was tolerated.
    pub tolerated: Vec<Fault>,
}

impl Watched {
    pub(crate) fn absorb(&mut self, other: Watched) {
        self.counters += other.counters;
        other
            .tolerated
            .into_iter()
            .for_each(|fault| self.note(fault));
    }

    pub(crate) fn has(&self, kind: FaultKind) -> bool {
        self.tolerated.iter().any(|fault| fault.kind == kind)
    }

    pub(crate) fn note(&mut self, fault: Fault) {
        if !self.has(fault.kind) {
            self.tolerated.push(fault);
        }
    }
}

struct Watch {
    tolerate: Vec<FaultKind>,
    seen: Watched,
}

type Watches = HashMap<(Model, StreamId), Vec<Watch>>;

/// The open watches of each stream, innermost last.
fn watches() -> MutexGuard<'static, Watches> {
    static WATCHES: LazyLock<Mutex<Watches>> = LazyLock::new(Mutex::default);
    WATCHES.lock().unwrap_or_else(PoisonError::into_inner)
}

/// What a launch on `stream` should tolerate, or `None` if nobody watches it.
pub(crate) fn request(model: Model, stream: StreamId) -> Option<Vec<FaultKind>> {
    Some(watches().get(&(model, stream))?.last()?.tolerate.clone())
}

pub(crate) fn deliver(model: Model, stream: StreamId, seen: &Watched) {
    for watch in watches().get_mut(&(model, stream)).into_iter().flatten() {
        watch.seen.absorb(seen.clone());
    }
}

impl Model {
    /// Runs `work`, and counts the traffic of what it launches on this model from this thread.
    pub fn count<T>(self, work: impl FnOnce() -> T) -> (T, Counters) {
        let (result, watched) = self.watch(&[], work);
        (result, watched.counters)
    }

    /// As [`Model::count`], but findings of the kinds in `tolerate` are returned instead of
    /// failing their launch. It is for getting past a known fault in code that you cannot change.
    ///
    /// Only some findings can be run past: a conflict between two accesses to shared memory, a
    /// misaligned wmma, and an ordinary global load or store at a bad address, which is skipped.
    pub fn watch<T>(self, tolerate: &[FaultKind], work: impl FnOnce() -> T) -> (T, Watched) {
        let (key, client) = ((self, StreamId::current()), self.client());
        // Launches are queued; a check of nothing cannot fail, and returns once they have run.
        let drain = || drop(client.check([]));
        drain();
        watches().entry(key).or_default().push(Watch {
            tolerate: tolerate.to_vec(),
            seen: Watched::default(),
        });
        let result = std::panic::catch_unwind(std::panic::AssertUnwindSafe(work));
        drain();
        let watch = watches().get_mut(&key).and_then(Vec::pop);
        let result = result.unwrap_or_else(|panic| std::panic::resume_unwind(panic));
        (result, watch.map(|watch| watch.seen).unwrap_or_default())
    }
}
