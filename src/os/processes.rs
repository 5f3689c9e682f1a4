//! What `/proc` shows of other processes. Any of them may end at any moment.

use std::ffi::CStr;
use std::fs;
use std::io;
use std::ops::RangeInclusive;
use std::path::{Path, PathBuf};

/// A process, by its id in the PID namespace of `/proc`.
#[derive(Debug, Clone, Copy)]
pub struct Pid(pub u32);

/// One of a process's descriptors.
pub struct OpenFile {
    /// Leads to the file, even one without a name.
    pub link: PathBuf,
    /// What the kernel calls the file.
    pub target: PathBuf,
    details: PathBuf,
}

/// Every process that `/proc` lists.
pub fn all() -> io::Result<Vec<Pid>> {
    Ok(fs::read_dir("/proc")?.filter_map(|entry| entry.ok()?.file_name().to_str()?.parse().ok().map(Pid)).collect())
}

impl Pid {
    /// A file in its folder.
    pub fn path(self, part: &str) -> PathBuf {
        format!("/proc/{}/{part}", self.0).into()
    }

    /// Needs the right to trace the process.
    pub fn open_files(self) -> io::Result<Vec<OpenFile>> {
        let (mut files, thread) = (Vec::new(), self.living_thread());
        for entry in fs::read_dir(thread.join("fd"))?.flatten() {
            let (link, details) = (entry.path(), thread.join("fdinfo").join(entry.file_name()));
            match fs::read_link(&link) {
                Ok(target) => files.push(OpenFile { link, target, details }),
                Err(error) if error.kind() == io::ErrorKind::PermissionDenied => return Err(error),
                Err(_) => {}
            }
        }
        Ok(files)
    }

    /// The folder of its main thread, or of another if that has ended, and so shows no descriptors.
    fn living_thread(self) -> PathBuf {
        let has_ended = self.status("State:").is_some_and(|state| state.trim_start().starts_with('Z'));
        let threads = has_ended.then(|| fs::read_dir(self.path("task"))).into_iter().flatten().flatten().flatten();
        threads.map(|thread| thread.path()).nth(1).unwrap_or_else(|| self.path(""))
    }

    /// Its effective user.
    pub fn user(self) -> Option<u32> {
        self.status("Uid:")?.split_whitespace().nth(1)?.parse().ok()
    }

    /// `None` if it has none in this PID namespace.
    pub fn parent(self) -> Option<Self> {
        self.status("PPid:")?.trim().parse().ok().filter(|&parent| parent != 0).map(Self)
    }

    /// By a signal, or by a debugger.
    pub fn is_stopped(self) -> bool {
        self.status("State:").is_some_and(|state| state.trim_start().starts_with(['T', 't']))
    }

    /// Its main thread's name.
    pub fn command(self) -> Option<Vec<u8>> {
        read_name(&self.path("comm"))
    }

    /// Whether any of its threads has this name.
    pub fn has_thread(self, name: &CStr) -> bool {
        let mut threads = fs::read_dir(self.path("task")).into_iter().flatten().flatten();
        threads.any(|thread| read_name(&thread.path().join("comm")).is_some_and(|found| found == name.to_bytes()))
    }

    fn status(self, field: &str) -> Option<String> {
        let status = fs::read(self.path("status")).ok()?;
        String::from_utf8_lossy(&status).lines().find_map(|line| line.strip_prefix(field)).map(str::to_owned)
    }
}

impl OpenFile {
    /// Whether it has an open-file-description lock that ends at this byte. The file itself is not touched.
    pub fn has_lock_up_to(&self, byte: usize) -> bool {
        let (details, end) = (fs::read_to_string(&self.details).unwrap_or_default(), format!(" {byte}"));
        details.lines().any(|line| line.starts_with("lock:") && line.contains("OFDLCK") && line.ends_with(&end))
    }

    /// The bytes that its locks cover, if its file has this inode.
    pub fn locks_on(&self, inode: u64) -> Vec<RangeInclusive<usize>> {
        let (details, file) = (fs::read_to_string(&self.details).unwrap_or_default(), format!(":{inode}"));
        let bytes = |line: &str| match Vec::from_iter(line.split_whitespace())[..] {
            ["lock:", .., id, first, last] if id.ends_with(&file) => Some(first.parse().ok()?..=last.parse().ok()?),
            _ => None,
        };
        details.lines().filter_map(bytes).collect()
    }
}

fn read_name(path: &Path) -> Option<Vec<u8>> {
    fs::read(path).ok()?.strip_suffix(b"\n").map(Vec::from)
}
