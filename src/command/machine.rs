//! What this machine allows, found as the library finds it.

use nix::sys::resource::{RLIM_INFINITY, Resource, getrlimit};
use nix::sys::statvfs::statvfs;
use nix::unistd::getppid;

use crate::os::{self, limits, peek, thread, transparent};
use crate::store::FOLDER;

/// Sizes are in bytes. `None` is no limit, or something that the kernel does not offer or show.
#[derive(Debug)]
pub struct Machine {
    pub cpus: usize,
    pub page_size: usize,
    pub memory: Option<u64>,
    pub memory_free: Option<u64>,
    pub cgroup_memory: Option<u64>,
    pub cgroup_memory_free: Option<u64>,
    pub dev_shm_free: Option<u64>,
    pub file_size_limit: Option<u64>,
    pub open_files_limit: Option<u64>,
    pub huge_page_size: Option<u64>,
    pub huge_pages_free: Option<u64>,
    pub transparent_huge_page_size: Option<usize>,
    pub membarrier: bool,
}

impl Machine {
    pub fn examine() -> Self {
        let size = |name| limits::meminfo(name).map(|kib| kib << 10);
        let limit = |resource| getrlimit(resource).ok().map(|(soft, _)| soft).filter(|&soft| soft != RLIM_INFINITY);
        let (cgroup_memory_free, cgroup_memory) = limits::cgroup_memory().unzip();
        // Reserved pages count as free until they are touched.
        let reserved = limits::meminfo("HugePages_Rsvd:").unwrap_or(0);
        Self {
            cpus: thread::allowed_cpus().count().min(thread::online_cpus()),
            page_size: os::page_size(),
            memory: size("MemTotal:"),
            memory_free: size("MemAvailable:"),
            cgroup_memory,
            cgroup_memory_free,
            // A tmpfs without a limit has no blocks.
            dev_shm_free: (statvfs(FOLDER).ok().filter(|folder| folder.blocks() > 0))
                .map(|folder| folder.blocks_available() * folder.fragment_size()),
            file_size_limit: limit(Resource::RLIMIT_FSIZE),
            open_files_limit: limit(Resource::RLIMIT_NOFILE),
            huge_page_size: size("Hugepagesize:"),
            huge_pages_free: limits::meminfo("HugePages_Free:").map(|free| free.saturating_sub(reserved)),
            transparent_huge_page_size: transparent::page_size(),
            membarrier: thread::enable_remote_fences(),
        }
    }
}

/// Whether `process_vm_readv` reaches the parent. Yama treats a parent as it does another rank: neither is a descendant.
pub fn can_read_parent() -> bool {
    peek::is_allowed(getppid())
}
