//! Ranks in namespaces of their own.

use std::fs;
use std::time::{Duration, Instant};

use pshm::{Error, Status};

use crate::common::{Job, Process, hear, needs, say};
use crate::{assert_fails, converse, halt, join, join_and_work, work};

#[test]
#[ignore = "needs root, for namespaces"]
fn dev_shm_may_be_tiny_full_or_missing() {
    let program = Job::new(2).program(join_and_work);
    for setup in [
        "mount -t tmpfs -o size=4k none /dev/shm",
        "mount -t tmpfs -o size=64k none /dev/shm && head -c 65536 /dev/zero >/dev/shm/all",
        "mount -t tmpfs none /dev && test ! -e /dev/shm",
    ] {
        let script = format!("{setup} && exec \"$@\"");
        let prefix = ["unshare", "--mount", "sh", "-c", &script, "sh"];
        needs::prefix(&prefix);
        Process::expect_success([0, 1].map(|rank| program.rank(rank).prefix(prefix).spawn()));
    }
}

#[test]
#[ignore = "needs root, for namespaces"]
fn ranks_that_are_all_pid_1_share_only_a_folder() {
    let program = Job::new(3).program(|| {
        assert_eq!(std::process::id(), 1);
        let endpoint = join();
        work(&endpoint);
        if endpoint.rank() == 0 {
            halt("worked");
            (1..3).for_each(|to| endpoint.send(to, b"wake up").unwrap());
            return drop(hear());
        }
        let (began, patience) = (Instant::now(), Duration::from_millis(50));
        assert_fails!(endpoint.recv_from_by(endpoint.rank(), patience), Error::TimedOut);
        assert!(began.elapsed() >= patience);
        say("waiting");
        endpoint.recv_from(0).unwrap();
        say("woken");
        assert_fails!(endpoint.recv_from(0), Error::Died { rank: 0 });
        assert_eq!(endpoint.status(3 - endpoint.rank()), Ok(Status::Alive));
        converse(&endpoint, 3 - endpoint.rank());
    });
    // Their clocks are days apart, too.
    let apart = |offset| ["unshare", "--pid", "--ipc", "--net", "--time", "--monotonic", offset, "--kill-child"];
    needs::prefix(&apart("0"));
    let folder = tempfile::tempdir().unwrap();
    let mut ranks = [(0, "0"), (1, "900000"), (2, "300000")]
        .map(|(rank, offset)| program.rank(rank).env("PSHM_JOB", folder.path()).prefix(apart(offset)).spawn());
    ranks.iter_mut().for_each(|rank| rank.expect_line("joined"));
    let [mut victim, mut survivors @ ..] = ranks;
    victim.expect_line("worked");
    survivors.iter_mut().for_each(|rank| rank.expect_line("waiting"));
    victim.tell("send");
    survivors.iter_mut().for_each(|rank| rank.expect_line("woken"));
    victim.kill();
    Process::expect_success(survivors);
    assert_eq!(fs::read_dir(&folder).unwrap().count(), 0);
}
