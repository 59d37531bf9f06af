//! A CubeCL client's stream and buffers, lent to a library that calls the driver itself.

use std::collections::HashMap;
use std::sync::{Arc, Mutex, PoisonError};

use cubecl::cuda::CudaRuntime;
use cubecl::prelude::Client;
use cubecl::server::Handle;
use cubecl_common::device_handle::DeviceHandle;
use cubecl_environment::stream::StreamId;
use cubecl_server::memory_management::ManagedMemoryId;
use cubecl_server::runtime::Runtime;
use cubecl_server::stream::WriteScoped;
use cudarc::driver::CudaContext;
use cudarc::driver::sys::{CUdeviceptr, CUstream};
use tilefeed::measure::Failure;

type Server = <CudaRuntime as Runtime>::Server;

pub(super) struct Loan {
    client: Client,
    /// The card's primary context, which is CubeCL's too.
    context: Arc<CudaContext>,
    lent: Mutex<Lent>,
}

/// Asking CubeCL is a call to another thread, which a peer's launch must not pay for twice.
#[derive(Default)]
struct Lent {
    streams: HashMap<StreamId, usize>,
    addresses: HashMap<(ManagedMemoryId, Option<u64>), CUdeviceptr>,
    /// CubeCL neither frees nor moves a buffer while its resource is held.
    resources: Vec<Box<dyn Send>>,
}

impl Loan {
    /// `client` has to be a CUDA device's.
    pub fn new(client: &Client) -> Result<Self, Failure> {
        let ordinal = client.service_id().device.index_id.into();
        Ok(Self {
            client: client.clone(),
            context: CudaContext::new(ordinal).map_err(Failure::failed)?,
            lent: Mutex::default(),
        })
    }

    /// The stream on which the client launches from this thread, whose context is now current.
    pub fn stream(&self) -> Result<CUstream, Failure> {
        self.context.bind_to_thread().map_err(Failure::failed)?;
        let id = StreamId::current();
        let mut lent = self.lent.lock().unwrap_or_else(PoisonError::into_inner);
        let address = match lent.streams.get(&id) {
            Some(&known) => known,
            None => *lent.streams.entry(id).or_insert(self.find_stream(id)?),
        };
        Ok(std::ptr::with_exposed_provenance_mut(address))
    }

    /// A client does not give its stream away, but the server behind it does.
    fn find_stream(&self, id: StreamId) -> Result<usize, Failure> {
        // CubeCL makes a stream when it is first used.
        self.client.flush().map_err(Failure::failed)?;
        let server = DeviceHandle::<Server>::new(self.client.service_id().device);
        let found = server.submit_blocking(|server| {
            let stream = server.write_streams().try_stream_mut(&id)?;
            Some(stream.sys.expose_provenance())
        });
        (found.ok().flatten())
            .ok_or_else(|| Failure::failed("CubeCL has no stream for this thread"))
    }

    /// Where a buffer of the client's starts. It stays there until the loan ends.
    pub fn address(&self, handle: &Handle) -> Result<CUdeviceptr, Failure> {
        let key = (handle.memory.descriptor().id, handle.offset_start);
        let mut lent = self.lent.lock().unwrap_or_else(PoisonError::into_inner);
        if let Some(&known) = lent.addresses.get(&key) {
            return Ok(known);
        }
        let resource = self.client.get_resource::<Server>(handle.clone());
        let resource = resource.map_err(Failure::failed)?;
        let address = resource.resource().ptr;
        lent.resources.push(Box::new(resource));
        lent.addresses.insert(key, address);
        Ok(address)
    }
}
