//! Limits that Linux enforces with a signal, checked beforehand so that they become errors.

use std::ffi::OsStr;
use std::fmt;
use std::fs::File;
use std::io::{Read, Write};
use std::os::unix::ffi::OsStrExt;
use std::path::Path;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use nix::errno::Errno;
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

/// The error for a mapping that the kernel has refused.
pub(super) fn blame_for_mapping(errno: Errno) -> Error {
    let action = match errno {
        Errno::EAGAIN => "map shared memory, which `mlockall` locks (raise `ulimit -l`)",
        Errno::ENOMEM if has_most_mappings() => "map shared memory (hold fewer buffers, or raise `vm.max_map_count`)",
        Errno::ENOMEM if getrlimit(Resource::RLIMIT_AS).is_ok_and(|(soft, _)| soft != libc::RLIM_INFINITY) => {
            "map shared memory (ask for less, or raise `ulimit -v`)"
        }
        _ => "map shared memory",
    };
    Error::Os { action, errno: errno as i32 }
}

/// It takes no memory from the heap, which may be unable to grow.
fn has_most_mappings() -> bool {
    let (text, mut lines) = (&mut [0; TEXT_LEN], 0);
    let most =
        read(format_args!("/proc/sys/vm/max_map_count"), text).and_then(|most| most.trim().parse::<usize>().ok());
    let Ok(mut list) = File::open("/proc/thread-self/maps") else { return false };
    while let Ok(len @ 1..) = list.read(text) {
        lines += text[..len].iter().filter(|&&byte| byte == b'\n').count();
    }
    most.is_some_and(|most| lines >= most)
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
    field(read(format_args!("/proc/meminfo"), &mut [0; TEXT_LEN])?, name)
}

/// The free bytes and the limit of the memory cgroup that leaves this process the least room.
pub fn cgroup_memory() -> Option<(u64, u64)> {
    free_in_groups(Path::new("/sys/fs/cgroup"), read(format_args!("/proc/thread-self/cgroup"), &mut [0; TEXT_LEN])?)
}

/// Looks in the memory cgroups that `groups` lists, and in their ancestors.
fn free_in_groups(mount: &Path, groups: &str) -> Option<(u64, u64)> {
    let free_in = |line: &str| {
        let (controllers, group) = line.split_once(':')?.1.split_once(':')?;
        let (root, limit, usage, caches) = match controllers {
            "" => ("", "memory.max", "memory.current", ["active_file", "inactive_file", "slab_reclaimable"]),
            "memory" => (
                "memory",
                "memory.limit_in_bytes",
                "memory.usage_in_bytes",
                ["total_active_file", "total_inactive_file", ""],
            ),
            _ => return None,
        };
        let free_at = |group: &Path| {
            let (mount, group, text) = (mount.display(), group.display(), &mut [0; TEXT_LEN]);
            let mut number =
                |name: &str| read(format_args!("{mount}/{root}/{group}/{name}"), text)?.trim().parse::<u64>().ok();
            // Version 1 writes "no limit" as a number near 2^63.
            let (limit, usage) = (number(limit).filter(|&limit| limit < 1 << 62)?, number(usage)?);
            // Version 1 does not say how much of the kernel's memory it can reclaim. Most is the cache of names.
            let kernel = number("memory.kmem.usage_in_bytes")
                .map_or(0, |used| used.min(meminfo("SReclaimable:").unwrap_or(0) << 10));
            let stat = read(format_args!("{mount}/{root}/{group}/memory.stat"), text).unwrap_or_default();
            let cached: u64 = caches.iter().filter_map(|name| field(stat, name)).sum();
            Some(((limit + cached + kernel).saturating_sub(usage), limit))
        };
        Path::new(group.trim_start_matches('/')).ancestors().filter_map(free_at).min()
    };
    groups.lines().filter_map(free_in).min()
}

/// Several times as long as any of the kernel's files that are read here.
const TEXT_LEN: usize = 8 << 10;

/// Reads a file without the heap, since any send may have to grow its ring or its pool.
fn read<'a>(path: fmt::Arguments<'_>, text: &'a mut [u8; TEXT_LEN]) -> Option<&'a str> {
    let mut rest = &mut text[..];
    rest.write_fmt(path).ok()?;
    let path_len = TEXT_LEN - rest.len();
    let (mut file, mut len) = (File::open(OsStr::from_bytes(&text[..path_len])).ok()?, 0);
    while let more @ 1.. = file.read(&mut text[len..]).ok()? {
        len += more;
    }
    std::str::from_utf8(&text[..len]).ok()
}

/// The number after `name` in a table of names and numbers.
fn field(table: &str, name: &str) -> Option<u64> {
    table.split_whitespace().skip_while(|word| *word != name).nth(1)?.parse().ok()
}

#[cfg(test)]
mod tests {
    use std::fs;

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
