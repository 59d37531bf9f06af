//! A second stream on a CubeCL client's card, and its timer.

use std::ffi::c_void;
use std::sync::{Arc, Mutex, PoisonError};
use std::time::Duration;

use cubecl::cuda::CudaRuntime;
use cubecl::prelude::Client;
use cubecl::server::Handle;
use cubecl_server::runtime::Runtime;
use cudarc::driver::sys::{CUdeviceptr, CUevent_flags};
use cudarc::driver::{CudaContext, CudaStream, DriverError, result};
use tilefeed::measure::{Failure, Timer};

type Server = <CudaRuntime as Runtime>::Server;

pub(super) struct SideStream {
    client: Client,
    stream: Arc<CudaStream>,
    /// CubeCL neither frees nor moves a buffer while its resource is held.
    in_use: Mutex<Vec<Box<dyn Send>>>,
}

impl SideStream {
    pub fn new(client: &Client) -> Result<Self, Failure> {
        let ordinal = client.service_id().device.index_id.into();
        let stream = CudaContext::new(ordinal).and_then(|context| context.new_stream());
        Ok(Self {
            client: client.clone(),
            stream: stream.map_err(Failure::failed)?,
            in_use: Mutex::default(),
        })
    }

    pub fn cuda(&self) -> &Arc<CudaStream> {
        &self.stream
    }

    /// Where a buffer of the client's starts. It stays there until the timer's window closes.
    pub fn address(&self, handle: &Handle) -> Result<CUdeviceptr, Failure> {
        let resource = self
            .client
            .get_resource::<Server>(handle.clone())
            .map_err(Failure::failed)?;
        let address = resource.resource().ptr;
        self.in_use
            .lock()
            .unwrap_or_else(PoisonError::into_inner)
            .push(Box::new(resource));
        Ok(address)
    }

    fn window(&self, head_start: Duration, queue: &mut dyn FnMut()) -> Result<f32, DriverError> {
        /// Holds up the stream for as many microseconds as its argument's address.
        extern "C" fn pause(microseconds: *mut c_void) {
            std::thread::sleep(Duration::from_micros(microseconds.addr() as u64));
        }

        let (stream, context) = (&self.stream, self.stream.context());
        // Making an event binds the context to this thread. Without this flag it keeps no time.
        let event = || context.new_event(Some(CUevent_flags::CU_EVENT_DEFAULT));
        let (start, end) = (event()?, event()?);
        let microseconds = std::ptr::without_provenance_mut(head_start.as_micros() as usize);
        // SAFETY: the stream is live, and `pause` makes no CUDA call and reads no memory.
        unsafe { result::stream::launch_host_function(stream.cu_stream(), pause, microseconds) }?;
        start.record(stream)?;
        queue();
        end.record(stream)?;
        start.elapsed_ms(&end)
    }
}

pub(super) struct StreamTimer(pub Arc<SideStream>);

impl Timer for StreamTimer {
    fn time(
        &self,
        head_start: Duration,
        queue: &mut (dyn FnMut() + Send),
    ) -> Result<Duration, Failure> {
        let side = &self.0;
        // Nothing else orders the client's uploads and allocations before this stream's work.
        cubecl::future::block_on(side.client.sync()).map_err(Failure::failed)?;
        let milliseconds = side.window(head_start, queue);
        side.stream.synchronize().map_err(Failure::failed)?;
        side.in_use
            .lock()
            .unwrap_or_else(PoisonError::into_inner)
            .clear();
        let seconds = f64::from(milliseconds.map_err(Failure::failed)?) / 1e3;
        Duration::try_from_secs_f64(seconds).map_err(Failure::failed)
    }
}
