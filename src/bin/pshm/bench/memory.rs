//! What the job costs in memory.

use std::fs;
use std::os::unix::fs::MetadataExt;

use pshm::Endpoint;

use super::error::Result;
use super::units;

/// In bytes.
pub struct Memory {
    pub segment: u64,
    pub page_tables: u64,
}

/// A collective. `None` if `/proc` does not tell.
pub fn of_job(endpoint: &Endpoint) -> Result<Option<Memory>> {
    const UNKNOWN: u64 = u64::MAX;
    let page_tables = endpoint.exchange(&page_tables().unwrap_or(UNKNOWN))?;
    let page_tables = (!page_tables.contains(&UNKNOWN)).then(|| page_tables.iter().sum());
    Ok(segment().zip(page_tables).map(|(segment, page_tables)| Memory { segment, page_tables }))
}

/// The file is never opened: closing it again would drop this rank's lock on it.
fn segment() -> Option<u64> {
    let mut descriptors = fs::read_dir("/proc/self/fd").ok()?.flatten().map(|entry| entry.path());
    let segment =
        descriptors.find(|path| path.read_link().is_ok_and(|file| file.to_string_lossy().starts_with("/memfd:pshm:")));
    Some(segment?.metadata().ok()?.blocks() * 512)
}

fn page_tables() -> Option<u64> {
    let status = fs::read_to_string("/proc/self/status").ok()?;
    let size = status.lines().find_map(|line| line.strip_prefix("VmPTE:"))?;
    units::parse_bytes(size, 1).map(|bytes| bytes as u64)
}
