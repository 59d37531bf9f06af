//! How much more memory this process can have.

use std::fs;
use std::thread::available_parallelism;

use sysinfo::{MemoryRefreshKind, System};

use super::TooLarge;

/// What compiling a kernel and a driver's own needs come to, whatever the tensors.
const OVERHEAD: u64 = 64 << 20;
/// For each core, the stacks of one thread of rayon's and one of the simulator's.
const STACKS: u64 = 4 << 20;

const ADDRESS_SPACE: &str = "Max address space";

/// Checks that the host, the container and the limits of this process leave it `needs` bytes.
pub fn check_host(needs: u64) -> Result<(), TooLarge> {
    let mut system = System::new();
    system.refresh_memory_specifics(MemoryRefreshKind::nothing().with_ram());
    // A system that does not say how much it has reports none.
    let available = (system.total_memory() > 0).then(|| system.available_memory());
    let container = (system.cgroup_limits()).map(|it| it.total_memory.saturating_sub(it.rss));
    let limits = [
        (available, "is available"),
        (container, "the container has left"),
        (left_under(ADDRESS_SPACE, "VmSize:"), "`ulimit -v` leaves"),
        (left_under("Max data size", "VmData:"), "`ulimit -d` leaves"),
    ];
    let known = limits
        .into_iter()
        .filter_map(|(limit, by)| Some((limit?, by)));
    match known.min() {
        Some((limit, by)) if needs > limit => Err(TooLarge::Host { needs, limit, by }),
        _ => Ok(()),
    }
}

/// Has all threads share one heap if addresses are rationed. glibc would reserve 64 MiB of them for
/// each, after the check above had counted on them. Call it before any thread starts.
pub fn spare_addresses() {
    #[cfg(all(target_os = "linux", target_env = "gnu"))]
    if figure("limits", ADDRESS_SPACE).is_some() {
        // SAFETY: it takes no pointer, and sets a parameter under the allocator's own lock.
        unsafe { libc::mallopt(libc::M_ARENA_MAX, 1) };
    }
}

/// The bytes that a resource limit leaves for tensors, if it is set.
fn left_under(limit: &str, used: &str) -> Option<u64> {
    let (limit, used) = (figure("limits", limit)?, figure("status", used)? << 10);
    let cores = available_parallelism().map_or(1, usize::from) as u64;
    Some(limit.saturating_sub(used + OVERHEAD + cores * STACKS))
}

/// The number after `label` in one of Linux's files on this process. `unlimited` is none.
fn figure(file: &str, label: &str) -> Option<u64> {
    let text = fs::read_to_string(format!("/proc/self/{file}")).ok()?;
    let rest = text.lines().find_map(|line| line.strip_prefix(label))?;
    rest.split_whitespace().next()?.parse().ok()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_host_has_a_mebibyte_but_not_an_exbibyte() {
        assert!(check_host(1 << 20).is_ok());
        assert!(matches!(check_host(1 << 60), Err(TooLarge::Host { .. })));
    }
}
