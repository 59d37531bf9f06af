//! One stream for each thread, which waits for another only where CubeCL's real back ends do.
//!
//! A stream's last launch or upload lands only when something waits for it, so a missing wait gives
//! stale data every time.

use std::collections::HashMap;

use cubecl_common::bytes::Bytes;
use cubecl_environment::stream::StreamId;
use cubecl_server::{
    dry_run::LaunchMode,
    kernel::CubeKernel,
    memory_management::ManagedMemoryId,
    server::{BufferBinding, CopyDescriptor, CubeCount, KernelArguments},
};

use super::SimServer;

pub(super) enum Work {
    Launch(Box<dyn CubeKernel>, CubeCount, KernelArguments, LaunchMode),
    Upload(Vec<(CopyDescriptor, Bytes)>),
}

impl Work {
    fn buffers(&self) -> Vec<&BufferBinding> {
        match self {
            Work::Launch(_, CubeCount::Dynamic(count), arguments, _) => {
                arguments.buffers().chain([count]).collect()
            }
            Work::Launch(_, _, arguments, _) => arguments.buffers().collect(),
            Work::Upload(copies) => copies.iter().map(|(copy, _)| &copy.handle).collect(),
        }
    }
}

#[derive(Default)]
pub(super) struct Streams {
    in_flight: HashMap<StreamId, Work>,
    /// The last buffer that each stream allocated. Ids only grow.
    pub newest: HashMap<StreamId, ManagedMemoryId>,
    /// What was the second stream's newest when the first last waited for it.
    waited: HashMap<(StreamId, StreamId), Option<ManagedMemoryId>>,
}

impl SimServer {
    pub(super) fn queue(&mut self, stream: StreamId, work: Work) {
        self.reach(stream, work.buffers());
        self.streams.in_flight.insert(stream, work);
    }

    /// Lands all that `stream` waits for before it uses `buffers`: its own work, and that of the
    /// streams which allocated them. CUDA's back end waits for those only once after an allocation.
    pub(super) fn reach<'a>(
        &mut self,
        stream: StreamId,
        buffers: impl IntoIterator<Item = &'a BufferBinding>,
    ) {
        for buffer in buffers.into_iter().filter(|buffer| buffer.stream != stream) {
            let waited = self.streams.waited.entry((stream, buffer.stream));
            let waited = waited.or_default();
            if self.model.sm().is_none() || *waited < Some(buffer.memory.id()) {
                *waited = self.streams.newest.get(&buffer.stream).copied();
                self.land(buffer.stream);
            }
        }
        self.land(stream);
    }

    /// Lands whatever uses `buffers`. A real device knows of a failure when the work is queued.
    pub(super) fn land_users(&mut self, buffers: &[BufferBinding]) {
        let is_wanted =
            |used: &&BufferBinding| buffers.iter().any(|it| it.memory.id() == used.memory.id());
        let users = (self.streams.in_flight.iter())
            .filter(|(_, work)| work.buffers().iter().any(is_wanted))
            .map(|(&stream, _)| stream);
        for stream in users.collect::<Vec<_>>() {
            self.land(stream);
        }
    }

    pub(super) fn land(&mut self, stream: StreamId) {
        match self.streams.in_flight.remove(&stream) {
            Some(Work::Launch(kernel, count, arguments, mode)) => {
                self.dispatch(&*kernel, count, &arguments, stream, mode);
            }
            Some(Work::Upload(copies)) => {
                for (copy, data) in copies {
                    let outcome = self.upload(&copy, &data);
                    self.settle([&copy.handle], outcome);
                }
            }
            None => {}
        }
    }
}
