//! Orders a launch against the streams of other threads.
//!
//! CubeCL gives each thread a stream, and waits only for the stream that allocated a buffer: on CUDA,
//! only the first time. So nothing waits for a launch that uses another thread's buffer, and such a
//! launch may itself miss what that thread has written since.

use cubecl::bytes::Bytes;
use cubecl::prelude::Client;
use cubecl_environment::stream::StreamId;

use crate::Matmul;

/// Runs `launch` as though it were queued on the stream of every tensor. If those are all this
/// thread's, that is all it does.
pub fn in_order<T>(client: &Client, matmul: &Matmul, launch: impl FnOnce() -> T) -> T {
    let own = StreamId::current();
    let mut others = Vec::new();
    for stream in matmul.tensors().map(|tensor| tensor.stream()) {
        if stream != own && !others.contains(&stream) {
            others.push(stream);
        }
    }
    // A stream that records a graph runs nothing, and a wait would spoil the recording.
    let is_recording = |stream: StreamId| stream.executes(|| client.is_capturing());
    if others.is_empty() || is_recording(own) {
        return launch();
    }
    others.retain(|&other| !is_recording(other));

    others.iter().for_each(|&other| wait(client, own, other));
    let launched = launch();
    if matmul.out.stream() == own {
        // Their owners may overwrite the inputs next.
        others.iter().for_each(|&other| wait(client, other, own));
    } else {
        // Any thread may read the output next, and none would wait for this stream. If the device is
        // lost, that read says so.
        let _ = cubecl::future::block_on(client.sync());
    }
    launched
}

/// Holds `waiter` back until what is now queued on `stream` is done; the host goes on. CubeCL has no
/// events, but a stream does wait for the one that has just allocated a buffer.
fn wait(client: &Client, waiter: StreamId, stream: StreamId) {
    let token = stream.executes(|| client.empty(4));
    waiter.executes(|| client.write(&token, Bytes::from_bytes_vec(vec![0; 4])));
}
