//! What lies behind a range of this process's addresses.

use std::ffi::OsStr;
use std::ops::Range;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use nix::sys::statfs::{HUGETLBFS_MAGIC, TMPFS_MAGIC, statfs};

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Backing {
    Memory,
    ReadOnly,
    /// Its writes go to a file that is not in memory.
    Disk,
}

/// The first kind in the range that is not plain memory, as far as `/proc` tells.
pub fn backing(range: Range<usize>) -> Backing {
    let maps = std::fs::read("/proc/thread-self/maps").unwrap_or_default();
    let mut kinds = maps.split(|&byte| byte == b'\n').filter_map(|line| describe(line, &range));
    kinds.find(|&kind| kind != Backing::Memory).unwrap_or(Backing::Memory)
}

/// A line has the addresses, the permissions, three more fields, and any path.
fn describe(line: &[u8], range: &Range<usize>) -> Option<Backing> {
    let mut fields = line.splitn(6, |&byte| byte == b' ');
    let (start, end) = str::from_utf8(fields.next()?).ok()?.split_once('-')?;
    let [start, end] = [start, end].map(|address| usize::from_str_radix(address, 16).ok());
    (start? < range.end && range.start < end?).then_some(())?;
    let (permissions, path) = (fields.next()?, fields.nth(3).unwrap_or_default().trim_ascii_start());
    let is_anonymous =
        [&b"/memfd:"[..], b"/SYSV", b"/dev/zero", b"/anon_hugepage"].iter().any(|name| path.starts_with(name));
    // The file may have been removed, and its folder too.
    let system = || Path::new(OsStr::from_bytes(path)).ancestors().find_map(|path| statfs(path).ok());
    let is_on_disk =
        || system().is_some_and(|system| ![TMPFS_MAGIC, HUGETLBFS_MAGIC].contains(&system.filesystem_type()));
    Some(match permissions {
        [_, b'-', ..] => Backing::ReadOnly,
        [.., b's'] if !is_anonymous && is_on_disk() => Backing::Disk,
        _ => Backing::Memory,
    })
}
