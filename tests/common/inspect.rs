//! What `/proc` shows of a process.

use std::fmt::Display;
use std::fs;
use std::path::{Path, PathBuf};

/// The folders of a process's threads. `pid` may be `"self"`.
pub fn threads(pid: impl Display) -> Vec<PathBuf> {
    entries(format!("/proc/{pid}/task")).collect()
}

pub fn thread_named(pid: impl Display, name: &str) -> Option<PathBuf> {
    threads(pid).into_iter().find(|thread| field(thread, "Name") == name)
}

/// A value from a thread's `status`. Empty once the thread has ended.
pub fn field(thread: &Path, name: &str) -> String {
    let status = fs::read_to_string(thread.join("status")).unwrap_or_default();
    status.lines().find_map(|line| line.strip_prefix(name)?.strip_prefix(':')).unwrap_or_default().trim().to_owned()
}

pub fn is_asleep(thread: &Path) -> bool {
    field(thread, "State").starts_with('S')
}

/// Each open descriptor's path, and what it refers to.
pub fn descriptors(pid: impl Display) -> Vec<(PathBuf, String)> {
    let with_target = |path: PathBuf| fs::read_link(&path).ok().map(|target| (path, target.display().to_string()));
    entries(format!("/proc/{pid}/fd")).filter_map(with_target).collect()
}

fn entries(folder: String) -> impl Iterator<Item = PathBuf> {
    fs::read_dir(folder).into_iter().flatten().flatten().map(|entry| entry.path())
}

/// The bytes allocated to this process's segment. It is not opened, since closing it would drop a lock.
pub fn segment_memory() -> usize {
    let (path, _) = descriptors("self").into_iter().find(|(_, target)| target.contains("memfd:pshm:")).unwrap();
    std::os::unix::fs::MetadataExt::blocks(&fs::metadata(path).unwrap()) as usize * 512
}
