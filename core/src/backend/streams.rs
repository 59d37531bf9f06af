//! Orders a launch against the streams of other threads.
//!
//! CubeCL gives each thread a stream, and waits only for the stream that allocated a buffer: on CUDA,
//! only the first time. So nothing waits for a launch that uses another thread's buffer, and such a
//! launch may itself miss what that thread has written since.

use cubecl::bytes::Bytes;
use cubecl::prelude::Client;
use cubecl_environment::stream::StreamId;

use crate::problem::Matmul;

/// Runs `launch` as though it were queued on the stream of every tensor. If those are all this
/// thread's, that is all it does.
pub fn in_order<T>(client: &Client, matmul: &Matmul, launch: impl FnOnce() -> T) -> T {
    let streams = || matmul.tensors().map(|tensor| tensor.stream());
    if streams().all(|stream| stream == StreamId::current()) {
        return launch();
    }
    // A stream that records a graph runs nothing, and a wait would spoil the recording.
    if client.is_capturing() {
        return launch();
    }
    // A client can be set to another stream than its thread's, which only its buffers show.
    let own = client.empty(4).stream;
    let mut others = Vec::new();
    for stream in streams().filter(|&stream| stream != own) {
        if !others.contains(&stream) && !on(client, stream).is_capturing() {
            others.push(stream);
        }
    }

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
    let token = on(client, stream).empty(4);
    on(client, waiter).write(&token, Bytes::from_bytes_vec(vec![0; 4]));
}

fn on(client: &Client, stream: StreamId) -> Client {
    let mut client = client.clone();
    // SAFETY: it is used for a token of its own alone, so it can disorder no other work.
    unsafe { client.set_stream(stream) };
    client
}
