//! Limits that Linux enforces with a signal, checked beforehand so that they become errors.

use std::fs;
use std::path::Path;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use nix::sys::resource::{Resource, getrlimit};

use crate::{Error, Result};

/// Growing a file past this limit raises `SIGXFSZ`.
pub fn check_file_size(len: usize) -> Result<()> {
    let free = getrlimit(Resource::RLIMIT_FSIZE).map_or(u64::MAX, |(soft, _)| soft).min(i64::MAX as u64);
    check(len, free, "the file-size limit (`ulimit -f`)")
}

/// Allocating past these limits calls the out-of-memory killer. Other processes allocate too, so
/// passing is no guarantee.
pub fn check_memory(len: usize) -> Result<()> {
    /// Reading the limits takes some 100 µs, so small reservations share a reading.
    const BYTES_PER_READING: usize = 256 << 10;
    static ALLOWANCE: AtomicUsize = AtomicUsize::new(0);
    if ALLOWANCE.fetch_update(Relaxed, Relaxed, |left| left.checked_sub(len)).is_ok() {
        return Ok(());
    }
    let (free, limit) = free_memory();
    // The process needs some room of its own, if only to report the error.
    let free = free.saturating_sub(4 << 20);
    check(len, free, limit)?;
    ALLOWANCE.store(BYTES_PER_READING.min((free - len as u64) as usize), Relaxed);
    Ok(())
}

fn check(needed: usize, free: u64, limit: &'static str) -> Result<()> {
    if needed as u64 > free { Err(Error::NoMemory { needed: needed as u64, free, limit }) } else { Ok(()) }
}

/// The bytes that this process could still allocate, and what limits them.
pub fn free_memory() -> (u64, &'static str) {
    let machine = meminfo("MemAvailable:").map_or(u64::MAX, |kib| kib << 10);
    let group = cgroup_memory().map_or(u64::MAX, |(free, _)| free);
    if group < machine { (group, "the cgroup's memory limit") } else { (machine, "the machine's memory") }
}

/// A number from `/proc/meminfo`, where sizes are in KiB.
pub fn meminfo(name: &str) -> Option<u64> {
    field(&fs::read_to_string("/proc/meminfo").ok()?, name)
}

/// The free bytes and the limit of the memory cgroup that leaves this process the least room.
pub fn cgroup_memory() -> Option<(u64, u64)> {
    free_in_groups(Path::new("/sys/fs/cgroup"), &fs::read_to_string("/proc/self/cgroup").ok()?)
}

/// Looks in the memory cgroups that `/proc/self/cgroup` lists, and in their ancestors.
fn free_in_groups(mount: &Path, groups: &str) -> Option<(u64, u64)> {
    let free_in = |line: &str| {
        let (controllers, group) = line.split_once(':')?.1.split_once(':')?;
        let (root, limit, usage, prefix) = match controllers {
            "" => (mount.to_owned(), "memory.max", "memory.current", ""),
            "memory" => (mount.join("memory"), "memory.limit_in_bytes", "memory.usage_in_bytes", "total_"),
            _ => return None,
        };
        let free_at = |group: &Path| {
            let read = |name: &str| fs::read_to_string(root.join(group).join(name)).ok();
            // Version 1 writes "no limit" as a number near 2^63.
            let limit = read(limit)?.trim().parse::<u64>().ok().filter(|&limit| limit < 1 << 62)?;
            let usage: u64 = read(usage)?.trim().parse().ok()?;
            let stat = read("memory.stat").unwrap_or_default();
            let cache = |list: &str| field(&stat, &format!("{prefix}{list}_file")).unwrap_or(0);
            Some(((limit + cache("active") + cache("inactive")).saturating_sub(usage), limit))
        };
        Path::new(group.trim_start_matches('/')).ancestors().filter_map(free_at).min()
    };
    groups.lines().filter_map(free_in).min()
}

/// The number after `name` in a table of names and numbers.
fn field(table: &str, name: &str) -> Option<u64> {
    table.split_whitespace().skip_while(|word| *word != name).nth(1)?.parse().ok()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_tightest_ancestor_counts_and_file_cache_is_free() {
        let mount = tempfile::tempdir().unwrap();
        fs::create_dir_all(mount.path().join("a/b")).unwrap();
        let files = [
            ("a/memory.max", "1000\n"),
            ("a/memory.current", "900\n"),
            ("a/memory.stat", "anon 5\ninactive_file 30\nactive_file 20\n"),
            ("a/b/memory.max", "max\n"),
            ("a/b/memory.current", "10\n"),
        ];
        for (name, text) in files {
            fs::write(mount.path().join(name), text).unwrap();
        }
        assert_eq!(free_in_groups(mount.path(), "3:cpu:/x\n0::/a/b\n"), Some((150, 1000)));
        assert_eq!(free_in_groups(mount.path(), "0::/\n"), None);
    }
}
