//! The CubeCL server: owns device memory, runs launches at once, and leaves failures on buffers.

use std::{
    any::Any,
    collections::HashMap,
    fmt,
    sync::{Arc, Mutex},
};

use cubecl_core::CompilationError;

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
    kernel::{BufferIOAttr, CubeKernel, define_kernel},
    logging::ServerLogger,
    memory_management::{
        Claim, Cleanup, ErrorGraph, ManagedMemoryHandle, MemoryAllocationMode, MemoryConfiguration,
        MemoryManagement, MemoryManagementOptions, PageUpdate, StreamMemoryReport,
    },
    runtime::Runtime,
    server::{
        BufferBinding, CopyDescriptor, CubeCount, IoError, KernelArguments, KernelResource,
        LaunchError, ProfileError, ProfilingToken, Server, ServerCommunication, ServerError,
        ServerStorage, ServerUtilities,
    },
    storage::ManagedResource,
    timestamp_profiler::TimestampProfiler,
};

use crate::{
    Fault, Model, SimRuntime,
    fault::fault,
    launch::{Argument, Launch, check_resources, guarded},
    lower::lower,
    program::{Program, Usage},
    storage::{HostStorage, Span},
    tensor_map::TensorMap,
    watch,
};

/// One simulated device.
pub struct SimServer {
    model: Model,
    memory: MemoryManagement<HostStorage>,
    failures: ErrorGraph,
    programs: HashMap<KernelId, Arc<Program>>,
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
            let failure = self.memory.failure(&binding.memory, binding.range())?;
            Some(Claim::Failed(failure, id))
        });
        self.failures.reports(claims)
    }

    /// Records how the work that was to write `bindings` ended.
    fn settle<'a>(
        &mut self,
        bindings: impl IntoIterator<Item = &'a BufferBinding>,
        outcome: Result<(), ServerError>,
    ) {
        let failure = outcome.err().map(|error| {
            self.timestamps.failure(&error);
            self.failures.insert(error)
        });
        for binding in bindings {
            let (memory, range) = (&binding.memory, binding.range());
            match failure {
                Some(failure) => self
                    .memory
                    .taint(memory, range, failure, &mut self.failures),
                None => self.memory.written(memory, range, &mut self.failures),
            }
        }
        if let Some(failure) = failure {
            self.failures.prune(failure);
        }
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

enum Ran {
    /// The grid was empty, so the outputs are as they were.
    Nothing,
    Kernel,
}

/// What a kernel does with its buffers, which decides what its failure taints.
fn buffer_io(program: &Program, arguments: &KernelArguments) -> Vec<BufferIOAttr> {
    let io = |(index, usage): (usize, &Usage)| match (usage.read, usage.written) {
        (true, true) => BufferIOAttr::ReadWrite,
        (true, false) => BufferIOAttr::ReadOnly,
        (false, false)
            if arguments
                .declared_io
                .get(index)
                .is_some_and(|io| !io.is_writable()) =>
        {
            BufferIOAttr::Dead
        }
        (false, _) => BufferIOAttr::WriteOnly,
    };
    program.arguments.iter().enumerate().map(io).collect()
}

impl SimServer {
    fn program(&mut self, kernel: &dyn CubeKernel) -> Result<Arc<Program>, ServerError> {
        let id = kernel.id();
        if let Some(program) = self.programs.get(&id) {
            return Ok(program.clone());
        }
        let definition = define_kernel(kernel).map_err(LaunchError::from)?;
        let errors = definition.body.pop_errors();
        if !errors.is_empty() {
            let (reason, backtrace) = (errors.join("\n"), BackTrace::capture());
            let error = CompilationError::Validation { reason, backtrace };
            return Err(LaunchError::from(error).into());
        }
        if kernel.source().is_some() {
            return Err(fault!(
                UnknownInstruction,
                "{} is source text, not IR",
                kernel.name()
            )
            .into());
        }
        let device = &self.utilities.properties;
        let program = Arc::new(guarded(|| lower(definition, self.model, device))?);
        check_resources(&program, device)?;
        self.programs.insert(id, program.clone());
        Ok(program)
    }

    fn argument(
        &mut self,
        position: usize,
        resource: &KernelResource,
    ) -> Result<Argument, ServerError> {
        let (binding, map) = match resource {
            KernelResource::Buffer(binding) => (binding, None),
            KernelResource::TensorMap(tensor) => (&tensor.binding, Some(&tensor.map)),
        };
        if !binding.memory.descriptor().is_allocated() {
            self.trusted([binding])?;
        }
        let misalignment = binding.offset_start.unwrap_or(0) % 512;
        let map = map.map(|map| match self.model.sm() {
            Some(90..) => TensorMap::encode(map, misalignment),
            _ => Err(fault!(
                Unsupported,
                "the {} has no tensor maps",
                self.model.title()
            )),
        });
        let map = map.transpose().map_err(|fault| Fault {
            report: format!("argument {position}: {}", fault.report),
            ..fault
        })?;
        Ok(Argument {
            span: self.span(binding)?,
            misalignment: misalignment as u32,
            map,
        })
    }

    fn run(
        &mut self,
        program: &Program,
        count: CubeCount,
        arguments: &KernelArguments,
        stream: StreamId,
    ) -> Result<Ran, ServerError> {
        let count = match count {
            CubeCount::Static(x, y, z) => [x, y, z],
            CubeCount::Dynamic(binding) => {
                self.trusted([&binding])?;
                let words = self.span(&binding)?.part(0, size_of::<[u32; 3]>());
                let words =
                    words.ok_or_else(|| fault!(Launch, "a cube count takes three words"))?;
                words.read(bytemuck::pod_read_unaligned)
            }
        };
        if count.contains(&0) {
            return Ok(Ran::Nothing);
        }
        let resources = arguments.resources.iter().enumerate();
        let bound = resources.map(|(position, resource)| self.argument(position, resource));
        let launch = Launch {
            arguments: bound.collect::<Result<_, _>>()?,
            model: self.model,
            program,
            info: bytemuck::cast_slice(&arguments.info.data),
            count,
            watch: watch::request(self.model, stream),
            atomics: Mutex::default(),
        };
        launch.check(&self.utilities.properties)?;
        guarded(|| {
            let (outcome, seen) = launch.run();
            watch::deliver(self.model, stream, &seen);
            outcome
        })?;
        Ok(Ran::Kernel)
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
        _: StreamId,
    ) -> Result<(), ServerError> {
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
        _: StreamId,
    ) -> DynFut<Result<Vec<Bytes>, ServerError>> {
        let bytes = self
            .trusted(copies.iter().map(|copy| &copy.handle))
            .and_then(|()| copies.iter().map(|copy| self.download(copy)).collect());
        Box::pin(async { bytes })
    }

    fn write(&mut self, copies: Vec<(CopyDescriptor, Bytes)>, _: StreamId) {
        for (copy, data) in copies {
            let outcome = self.upload(&copy, &data);
            self.settle([&copy.handle], outcome);
        }
    }

    fn sync(
        &mut self,
        buffers: Vec<BufferBinding>,
        _: StreamId,
    ) -> DynFut<Result<(), ServerError>> {
        let outcome = self.trusted(&buffers);
        Box::pin(async { outcome })
    }

    fn check(&mut self, buffers: Vec<BufferBinding>, _: StreamId) -> Result<(), ServerError> {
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
        let program = self.program(&*kernel);
        if mode.is_skipped() {
            return;
        }
        let io = program
            .as_ref()
            .ok()
            .map(|program| buffer_io(program, &arguments));
        let outcome = program.and_then(|program| {
            self.trusted(arguments.buffers_read(io.as_deref()))?;
            self.run(&program, count, &arguments, stream)
        });
        match outcome {
            Ok(Ran::Nothing) => {}
            outcome => self.settle(arguments.buffers_written(io.as_deref()), outcome.map(drop)),
        }
    }

    fn flush(&mut self, _: StreamId) -> Result<(), ServerError> {
        Ok(())
    }

    fn memory_report(&mut self, stream: StreamId) -> Option<StreamMemoryReport> {
        Some(StreamMemoryReport {
            stream,
            pools: self.memory.memory_report(),
            auxiliary: Vec::new(),
        })
    }

    fn memory_cleanup(&mut self, _: StreamId) -> Result<(), ServerError> {
        self.memory.cleanup(Cleanup::Explicit, &mut self.failures);
        Ok(())
    }

    fn start_profile(&mut self, _: StreamId) -> Result<ProfilingToken, ServerError> {
        Ok(self.timestamps.start())
    }

    fn end_profile(
        &mut self,
        _: StreamId,
        token: ProfilingToken,
    ) -> Result<ProfileDuration, ProfileError> {
        self.timestamps.stop(token)
    }

    fn allocation_mode(&mut self, _: MemoryAllocationMode, _: StreamId) {}
}

impl ServerStorage for SimServer {
    type Storage = HostStorage;

    fn get_resource(
        &mut self,
        binding: BufferBinding,
        _: StreamId,
    ) -> Result<ManagedResource<Span>, ServerError> {
        let span = self.span(&binding)?;
        Ok(ManagedResource::new(binding.memory, span))
    }
}
