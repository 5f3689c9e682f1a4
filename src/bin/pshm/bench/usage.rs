//! This rank's use of memory, as `/proc` tells it.

use std::fs;
use std::os::unix::fs::MetadataExt;

/// The file is never opened: closing it again would drop this rank's lock on it.
pub fn segment_bytes() -> Option<u64> {
    let mut descriptors = fs::read_dir("/proc/self/fd").ok()?.flatten().map(|entry| entry.path());
    let segment =
        descriptors.find(|path| path.read_link().is_ok_and(|file| file.to_string_lossy().starts_with("/memfd:pshm:")));
    Some(segment?.metadata().ok()?.blocks() * 512)
}

pub fn page_table_bytes() -> Option<u64> {
    let status = fs::read_to_string("/proc/self/status").ok()?;
    let size = status.lines().find_map(|line| line.strip_prefix("VmPTE:"))?;
    size.trim_end_matches("kB").trim().parse().ok().map(|kib: u64| kib << 10)
}
