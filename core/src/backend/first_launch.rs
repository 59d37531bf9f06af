//! Notices a panic in CubeCL's compiler.
//!
//! A kernel is compiled on the device's thread, which drops any panic: the launch is lost, and its
//! output reads as good. The compiler owns the kernel then, so the kernel's destructor can tell.

use std::cell::RefCell;
use std::collections::HashSet;
use std::hash::{BuildHasher, Hash};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use cubecl::prelude::Client;
use foldhash::quality::FixedState;

use crate::decline::Decline;

/// Travels in a kernel, and is dropped with it.
pub struct Witness(Arc<AtomicBool>);

impl Drop for Witness {
    fn drop(&mut self) {
        self.0.store(std::thread::panicking(), Ordering::Release);
    }
}

/// Calls `launch`. For a kernel that this thread has not seen through the compiler yet, it gives it a
/// witness, and waits until the launch has reached the device.
pub fn watch(
    client: &Client,
    kernel: u64,
    launch: impl FnOnce(Option<Witness>),
) -> Result<(), Decline> {
    thread_local!(static SEEN: RefCell<HashSet<u64, FixedState>> = RefCell::default());
    if SEEN.with_borrow(|seen| seen.contains(&kernel)) {
        launch(None);
        return Ok(());
    }
    let panicked = Arc::<AtomicBool>::default();
    launch(Some(Witness(panicked.clone())));
    // A question about no buffer: its answer only shows that CubeCL is through with the launch.
    let _ = client.check([]);
    if panicked.load(Ordering::Acquire) {
        return Err(Decline::Panicked {
            plugin: "CubeCL's compiler",
            message: "the plan's strategies use something that it lacks for this device".into(),
        });
    }
    SEEN.with_borrow_mut(|seen| seen.insert(kernel));
    Ok(())
}

/// What [`watch`] knows a kernel by, on one device.
pub fn key(client: &Client, identity: impl Hash) -> u64 {
    FixedState::default().hash_one((client.service_id(), identity))
}
