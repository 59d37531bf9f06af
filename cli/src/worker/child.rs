//! The worker's own side.

use std::io::{self, Write};
use std::sync::mpsc;
use std::{env, process, thread};

use cubecl::future::block_on;
use tilefeed::host::ReadError;

use super::{DEVICE, Message, SEPARATOR, Service};
use crate::target::{DeviceName, Target};

/// The device to work on, if this process is a worker. One that cannot open it ends without a word:
/// the command has opened it already, and makes do with fewer workers.
pub fn assigned_device() -> Option<Target> {
    let name: DeviceName = env::var(DEVICE).ok()?.parse().ok()?;
    Some(name.open().unwrap_or_else(|_| process::exit(2)))
}

/// Serves requests for as long as the command lives.
pub fn answer<S: Service>(target: &Target, mut service: S) -> ! {
    let (sender, requests) = mpsc::channel();
    // On a thread of its own, so that the end of the command is noticed in the middle of a hang.
    thread::spawn(move || {
        for line in io::stdin().lines().map_while(Result::ok) {
            let _ = sender.send(line);
        }
        process::exit(0);
    });

    say::<S>(&Message::Ready);
    let mut step = |next| {
        // After a kernel's fault CUDA fails every call, so what follows would be blamed too.
        if let Err(error) = block_on(target.client.sync()) {
            say::<S>(&Message::Spoiled(ReadError(error.into()).to_string()));
            process::exit(1);
        }
        say::<S>(&Message::Step(next));
    };
    for line in requests {
        let request = serde_json::from_str(&line).expect("this same program wrote it");
        say::<S>(&Message::Reply(service.serve(request, &mut step)));
    }
    process::exit(0)
}

fn say<S: Service>(message: &Message<S::Step, S::Reply>) {
    let json = serde_json::to_string(message).expect("messages are plain data");
    if writeln!(io::stdout(), "{}{json}", char::from(SEPARATOR)).is_err() {
        process::exit(0);
    }
}
