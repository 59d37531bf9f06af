//! A worker's process, as the command that started it sees it.

use std::io::{self, BufRead, BufReader, Write};
use std::process::{Child, ChildStdout, Command, ExitStatus, Stdio};
use std::sync::mpsc::{self, Receiver, RecvTimeoutError, Sender};
use std::time::Duration;
use std::{env, thread};

use serde::de::DeserializeOwned;

use super::{DEVICE, Message, SEPARATOR, Service};
use crate::target::DeviceName;

/// Sixteen processes that open one card at once wait for each other in the driver.
const STARTING: Duration = Duration::from_secs(120);

/// Why a request got no reply.
#[derive(Debug, thiserror::Error)]
pub enum Lost {
    #[error("it hung: nothing was heard of it for {} s, which --timeout sets", .0.as_secs())]
    Hung(Duration),
    #[error("its process ended ({0})")]
    Ended(ExitStatus),
    #[error("the device failed: {0}")]
    Spoiled(String),
    #[error("its process cannot be reached: {0}")]
    Pipe(#[from] io::Error),
}

/// It is killed when it is dropped.
pub struct Process {
    child: Child,
    messages: Receiver<Vec<u8>>,
}

impl Process {
    pub fn spawn(device: DeviceName) -> Result<Self, Lost> {
        let mut child = Command::new(env::current_exe()?)
            .args(env::args_os().skip(1))
            .env(DEVICE, device.to_string())
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .spawn()?;
        let output = child.stdout.take().expect("it was piped");
        let (sender, messages) = mpsc::channel();
        thread::spawn(move || listen(output, &sender));
        Ok(Self { child, messages })
    }

    /// Waits until it has opened its device.
    pub fn ready(mut self) -> Result<Self, Lost> {
        self.hear::<(), ()>(Some(STARTING))?;
        Ok(self)
    }

    pub fn ask<S: Service>(
        &mut self,
        request: &S::Request,
        patience: Option<Duration>,
        mut step: impl FnMut(S::Step),
    ) -> Result<S::Reply, Lost> {
        let line = serde_json::to_string(request).map_err(io::Error::from)? + "\n";
        let input = self.child.stdin.as_mut().expect("it was piped");
        input.write_all(line.as_bytes())?;
        loop {
            match self.hear(patience)? {
                Message::Ready => {}
                Message::Step(next) => step(next),
                Message::Reply(reply) => return Ok(reply),
                Message::Spoiled(reason) => return Err(Lost::Spoiled(reason)),
            }
        }
    }

    fn hear<S: DeserializeOwned, R: DeserializeOwned>(
        &mut self,
        patience: Option<Duration>,
    ) -> Result<Message<S, R>, Lost> {
        let patience = patience.unwrap_or(Duration::MAX);
        match self.messages.recv_timeout(patience) {
            Ok(json) => Ok(serde_json::from_slice(&json).map_err(io::Error::from)?),
            Err(RecvTimeoutError::Timeout) => Err(Lost::Hung(patience)),
            Err(RecvTimeoutError::Disconnected) => Err(Lost::Ended(self.child.wait()?)),
        }
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        // One that has ended already cannot be killed. Waiting sees its memory off the device.
        let _ = self.child.kill();
        let _ = self.child.wait();
    }
}

/// Passes on a worker's messages. Whatever else it prints is no result, and goes to stderr.
fn listen(output: ChildStdout, messages: &Sender<Vec<u8>>) {
    for line in BufReader::new(output).split(b'\n').map_while(Result::ok) {
        // JSON has no raw control characters, so a message starts at the last separator.
        let start = line.iter().rposition(|&byte| byte == SEPARATOR);
        let printed = &line[..start.unwrap_or(line.len())];
        if !printed.is_empty() {
            crate::progress::stderr(String::from_utf8_lossy(printed));
        }
        if let Some(start) = start {
            // Nobody is listening once the process has been dropped.
            let _ = messages.send(line[start + 1..].to_vec());
        }
    }
}
