//! The CubeCL server: owns device memory, runs launches, and leaves failures on buffers.

mod dispatch;
mod streams;

use std::{any::Any, collections::HashMap, fmt, sync::Arc};

use cubecl_common::{
    bytes::Bytes,
    device::{Device, DeviceId, DeviceService, ServiceId},
    profile::ProfileDuration,
};
use cubecl_environment::{backtrace::BackTrace, future::DynFut, stream::StreamId};
use cubecl_server::{
    allocator::{ContiguousMemoryLayoutPolicy, Pitch, PitchedMemoryLayoutPolicy},
    dry_run::LaunchMode,
    id::KernelId,
    kernel::CubeKernel,
    logging::ServerLogger,
    memory_management::{
        Claim, Cleanup, ErrorGraph, FailureId, ManagedMemoryHandle, MemoryAllocationMode,
        MemoryConfiguration, MemoryManagement, MemoryManagementOptions, PageUpdate,
        StreamMemoryReport,
    },
    runtime::Runtime,
    server::{
        BufferBinding, CopyDescriptor, CubeCount, IoError, KernelArguments, ProfileError,
        ProfilingToken, Server, ServerCommunication, ServerError, ServerStorage, ServerUtilities,
    },
    storage::ManagedResource,
    timestamp_profiler::TimestampProfiler,
};

use self::streams::{Streams, Work};
use crate::{
    Model, SimRuntime,
    program::Program,
    storage::{HostStorage, Span},
};

/// One simulated device.
pub struct SimServer {
    model: Model,
    memory: MemoryManagement<HostStorage>,
    failures: ErrorGraph,
    programs: HashMap<KernelId, Arc<Program>>,
    streams: Streams,
    timestamps: TimestampProfiler,
    utilities: Arc<ServerUtilities>,
}

impl fmt::Debug for SimServer {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.model.title())
    }
}

impl DeviceService for SimServer {
    fn init(id: DeviceId) -> Self {
        let model = Model::from_id(id);
        let properties = model.properties();
        let logger = Arc::new(ServerLogger::default());
        // No pools: the host's allocator is fast enough, and freed buffers go back to it.
        let memory = MemoryManagement::from_configuration(
            HostStorage::default(),
            &properties.memory,
            MemoryConfiguration::default(),
            logger.clone(),
            MemoryManagementOptions::new(model.title()).mode(MemoryAllocationMode::Dedicated),
        );
        let service = ServiceId::of::<Self>(id);
        let alignment = properties.memory.alignment as usize;
        let target = SimRuntime::target_properties();
        let (utilities, _) = if model.sm().is_some() {
            let layout = PitchedMemoryLayoutPolicy::new(alignment);
            ServerUtilities::init(service, "sim", properties, target, logger, layout)
        } else {
            let layout = ContiguousMemoryLayoutPolicy::new(alignment);
            ServerUtilities::init(service, "sim", properties, target, logger, layout)
        };
        SimServer {
            model,
            memory,
            failures: ErrorGraph::default(),
            programs: HashMap::new(),
            streams: Streams::default(),
            timestamps: TimestampProfiler::default(),
            utilities: Arc::new(utilities),
        }
    }

    fn utilities(&self) -> Arc<dyn Any + Send + Sync> {
        self.utilities.clone()
    }
}

impl SimServer {
    fn span(&mut self, binding: &BufferBinding) -> Result<Span, IoError> {
        let memory = binding.memory.clone();
        self.memory
            .get_resource(memory, binding.offset_start, binding.offset_end)
    }

    fn failure(&self, binding: &BufferBinding) -> Option<FailureId> {
        self.memory.failure(&binding.memory, binding.range())
    }

    fn taint<'a>(
        &mut self,
        bindings: impl IntoIterator<Item = &'a BufferBinding>,
        failure: FailureId,
    ) {
        for binding in bindings {
            self.memory.taint(
                &binding.memory,
                binding.range(),
                failure,
                &mut self.failures,
            );
        }
    }

    /// Fails if any of `bindings` was never allocated, or was to be written by work that failed.
    fn trusted<'a>(
        &self,
        bindings: impl IntoIterator<Item = &'a BufferBinding>,
    ) -> Result<(), ServerError> {
        let claims = bindings.into_iter().filter_map(|binding| {
            let id = binding.memory.id();
            if !binding.memory.descriptor().is_allocated() {
                return Some(Claim::Unallocated(id));
            }
            Some(Claim::Failed(self.failure(binding)?, id))
        });
        self.failures.reports(claims)
    }

    /// Records how the work that was to write `bindings` ended.
    fn settle<'a>(
        &mut self,
        bindings: impl IntoIterator<Item = &'a BufferBinding>,
        outcome: Result<(), ServerError>,
    ) {
        let Err(error) = outcome else {
            for binding in bindings {
                self.memory
                    .written(&binding.memory, binding.range(), &mut self.failures);
            }
            return;
        };
        self.timestamps.failure(&error);
        let failure = self.failures.insert(error);
        self.taint(bindings, failure);
        self.failures.prune(failure);
    }

    /// The rows of device memory that a copy of `len` bytes to or from the host covers.
    fn rows(&mut self, copy: &CopyDescriptor, len: usize) -> Result<Vec<Span>, IoError> {
        let span = self.span(&copy.handle)?;
        if len == 0 {
            return Ok(Vec::new());
        }
        if !SimRuntime::can_read_tensor(&copy.shape, &copy.strides) {
            let backtrace = BackTrace::capture();
            return Err(IoError::UnsupportedStrides { backtrace });
        }
        let (width, stride) = match Pitch::of(&copy.shape, &copy.strides, copy.elem_size) {
            Some(pitch) => (pitch.width_bytes, pitch.stride_bytes),
            None => (len, len),
        };
        let row = |index: usize| {
            let (offset, len) = (index * stride, width.min(len - index * width));
            span.part(offset, len).ok_or_else(|| IoError::Unknown {
                description: format!("a copy runs past the end of a {}-byte buffer", span.len),
                backtrace: BackTrace::capture(),
            })
        };
        (0..len.div_ceil(width)).map(row).collect()
    }

    fn download(&mut self, copy: &CopyDescriptor) -> Result<Bytes, ServerError> {
        let len = copy.shape.iter().product::<usize>() * copy.elem_size;
        let rows = self.rows(copy, len)?;
        let mut bytes = Vec::with_capacity(len);
        for row in rows {
            row.read(|row| bytes.extend_from_slice(row));
        }
        Ok(Bytes::from_bytes_vec(bytes))
    }

    fn upload(&mut self, copy: &CopyDescriptor, mut data: &[u8]) -> Result<(), ServerError> {
        for row in self.rows(copy, data.len())? {
            let (head, rest) = data.split_at(row.len);
            row.write(|row| row.copy_from_slice(head));
            data = rest;
        }
        Ok(())
    }
}

impl ServerCommunication for SimServer {}

impl Server for SimServer {
    fn logger(&self) -> Arc<ServerLogger> {
        self.utilities.logger.clone()
    }

    fn utilities(&self) -> Arc<ServerUtilities> {
        self.utilities.clone()
    }

    fn initialize_memory(
        &mut self,
        memory: ManagedMemoryHandle,
        size: u64,
        stream: StreamId,
    ) -> Result<(), ServerError> {
        self.streams.newest.insert(stream, memory.descriptor().id);
        let failures = &mut self.failures;
        let reserved = if size > self.utilities.properties.memory.max_page_size {
            let backtrace = BackTrace::capture();
            Err(IoError::BufferTooBig { size, backtrace })
        } else {
            self.memory.reserve(size, PageUpdate::Allow, failures)
        };
        reserved
            .and_then(|reserved| self.memory.bind(reserved, memory.clone(), 0, failures))
            .map_err(ServerError::from)
            .inspect_err(|error| failures.fail_unallocated(&memory, error.clone()))
    }

    fn read(
        &mut self,
        copies: Vec<CopyDescriptor>,
        stream: StreamId,
    ) -> DynFut<Result<Vec<Bytes>, ServerError>> {
        self.reach(stream, copies.iter().map(|copy| &copy.handle));
        let bytes = self
            .trusted(copies.iter().map(|copy| &copy.handle))
            .and_then(|()| copies.iter().map(|copy| self.download(copy)).collect());
        Box::pin(async { bytes })
    }

    fn write(&mut self, copies: Vec<(CopyDescriptor, Bytes)>, stream: StreamId) {
        self.queue(stream, Work::Upload(copies));
    }

    fn sync(
        &mut self,
        buffers: Vec<BufferBinding>,
        stream: StreamId,
    ) -> DynFut<Result<(), ServerError>> {
        let outcome = self.check(buffers, stream);
        Box::pin(async { outcome })
    }

    fn check(&mut self, buffers: Vec<BufferBinding>, stream: StreamId) -> Result<(), ServerError> {
        self.land(stream);
        self.land_users(&buffers);
        self.trusted(&buffers)
    }

    unsafe fn launch(
        &mut self,
        kernel: Box<dyn CubeKernel>,
        count: CubeCount,
        arguments: KernelArguments,
        stream: StreamId,
        mode: LaunchMode,
    ) {
        self.queue(stream, Work::Launch(kernel, count, arguments, mode));
    }

    fn flush(&mut self, stream: StreamId) -> Result<(), ServerError> {
        // WebGPU has one queue, in which all that is submitted runs in order.
        if self.model.sm().is_none() {
            self.land(stream);
        }
        Ok(())
    }

    fn memory_report(&mut self, stream: StreamId) -> Option<StreamMemoryReport> {
        self.land(stream);
        Some(StreamMemoryReport {
            stream,
            pools: self.memory.memory_report(),
            auxiliary: Vec::new(),
        })
    }

    fn memory_cleanup(&mut self, stream: StreamId) -> Result<(), ServerError> {
        self.land(stream);
        self.memory.cleanup(Cleanup::Explicit, &mut self.failures);
        Ok(())
    }

    fn start_profile(&mut self, stream: StreamId) -> Result<ProfilingToken, ServerError> {
        self.land(stream);
        Ok(self.timestamps.start())
    }

    fn end_profile(
        &mut self,
        stream: StreamId,
        token: ProfilingToken,
    ) -> Result<ProfileDuration, ProfileError> {
        self.land(stream);
        self.timestamps.stop(token)
    }

    fn allocation_mode(&mut self, _: MemoryAllocationMode, _: StreamId) {}
}

impl ServerStorage for SimServer {
    type Storage = HostStorage;

    fn get_resource(
        &mut self,
        binding: BufferBinding,
        stream: StreamId,
    ) -> Result<ManagedResource<Span>, ServerError> {
        self.reach(stream, [&binding]);
        let span = self.span(&binding)?;
        Ok(ManagedResource::new(binding.memory, span))
    }
}
