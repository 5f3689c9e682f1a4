//! Nothing outlives a job.

use std::fs;
use std::path::Path;

use crate::common::inspect::descriptors;
use crate::common::{Job, Process};
use crate::{halt, join, start, work};

/// This process has no segment, open or mapped, and no socket.
pub fn assert_holds_nothing() {
    // Whatever started the tests may have passed sockets down.
    let is_inherited = |path: &Path| {
        let info =
            fs::read_to_string(Path::new("/proc/self/fdinfo").join(path.file_name().unwrap())).unwrap_or_default();
        let flags = info.lines().find_map(|line| i32::from_str_radix(line.strip_prefix("flags:")?.trim(), 8).ok());
        flags.is_some_and(|flags| flags & libc::O_CLOEXEC == 0)
    };
    let mut open = descriptors("self");
    open.retain(|(path, target)| {
        target.contains("memfd:pshm:") || target.starts_with("socket:") && !is_inherited(path)
    });
    assert!(open.is_empty(), "{open:?}");
    assert!(!fs::read_to_string("/proc/self/maps").unwrap().contains("memfd:"), "a mapping is left");
}

pub fn assert_name_is_free(name: &str) {
    let sockets = fs::read("/proc/net/unix").unwrap();
    assert!(!String::from_utf8_lossy(&sockets).contains(name), "a socket is left for {name}");
}

#[test]
fn nothing_is_left_whether_ranks_leave_or_are_killed() {
    let job = Job::new(3);
    let name = job.name();
    let program = job.program(|| {
        let endpoint = join();
        endpoint.create_window(1 << 20).unwrap();
        work(&endpoint);
        endpoint.window(0).unwrap();
        halt("worked");
        drop(endpoint);
        assert_holds_nothing();
    });
    for killed in [0, 1, 3] {
        let mut ranks = Vec::from(start::<3>(&program));
        ranks.iter_mut().for_each(|rank| rank.expect_line("worked"));
        ranks.drain(..killed).for_each(|mut rank| rank.kill());
        ranks.iter_mut().for_each(|rank| rank.tell("leave"));
        Process::expect_success(ranks);
        assert_name_is_free(&name);
        let mut files = ["/dev/shm", "/tmp"].into_iter().flat_map(fs::read_dir).flatten().flatten();
        assert!(!files.any(|file| file.file_name().to_string_lossy().contains(&name)));
    }
}
