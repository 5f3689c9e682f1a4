//! Restarts, races to create a job, and odd names.

use std::ffi::OsString;
use std::fs;
use std::os::unix::ffi::OsStringExt;
use std::os::unix::fs::FileExt;

use nix::sys::signal::SIGKILL;
use pshm::{Endpoint, Error};

use crate::common::{Job, Launch, Process, Program, hear, needs, say};
use crate::{assert_fails, join, join_and_work, open_segment, variable, work};

/// Runs `test` with a plain name, then with a folder, which must end up empty.
fn under_both_kinds_of_name(test: impl Fn(&str)) {
    test(&Job::new(1).name());
    let folder = tempfile::tempdir().unwrap();
    test(folder.path().to_str().unwrap());
    assert_eq!(fs::read_dir(&folder).unwrap().count(), 0);
}

fn launches(program: &Program, name: &str, size: usize) -> impl Iterator<Item = Launch> {
    (0..size).map(move |rank| program.rank(rank).env("PSHM_JOB", name).env("PSHM_SIZE", size.to_string()))
}

#[test]
fn a_killed_job_restarts_with_another_size() {
    let doomed = Job::new(3).program(|| drop((join(), hear())));
    let next = Job::new(3).program(join_and_work);
    under_both_kinds_of_name(|name| {
        for size in [2, 5] {
            let mut ranks = Vec::from_iter(launches(&doomed, name, 3).map(Launch::spawn));
            ranks.iter_mut().for_each(|rank| rank.expect_line("joined"));
            ranks.iter_mut().for_each(Process::kill);
            Process::expect_success(launches(&next, name, size).map(Launch::spawn));
        }
    });
}

#[test]
fn another_layout_version_is_refused_and_the_job_goes_on() {
    /// Its place is the same in every version.
    const VERSION_AT: u64 = 8;
    let job = Job::new(2);
    let member = job.clone().program(join_and_work);
    let newcomer = job.program(|| say(Endpoint::join().unwrap_err()));
    let mut host = member.rank(0).spawn();
    host.await_arrival();
    let (segment, mut version) = (open_segment(host.pid()), [0; 8]);
    segment.read_exact_at(&mut version, VERSION_AT).unwrap();
    segment.write_all_at(&999_u64.to_ne_bytes(), VERSION_AT).unwrap();
    let error = newcomer.rank(1).spawn().line();
    let both = format!("the layout version is {} here but 999 in the job", u64::from_ne_bytes(version));
    assert!(error.starts_with(&both), "{error}");
    segment.write_all_at(&version, VERSION_AT).unwrap();
    Process::expect_success([host, member.rank(1).spawn()]);
}

#[test]
fn ranks_that_race_to_create_a_job_end_up_in_one() {
    let program = Job::new(12).program(|| (0..10).for_each(|_| drop((hear(), join_and_work(), say("done")))));
    under_both_kinds_of_name(|name| {
        let mut ranks = Vec::from_iter(launches(&program, name, 12).map(Launch::spawn));
        for _ in 0..10 {
            ranks.iter_mut().for_each(|rank| rank.tell("go"));
            ranks.iter_mut().for_each(|rank| rank.expect_line("done"));
        }
        Process::expect_success(ranks);
    });
}

#[test]
#[ignore = "needs strace"]
fn a_creator_that_dies_half_way_is_replaced() {
    let program = Job::new(3).program(join_and_work);
    needs::prefix(&["strace", "-f"]);
    under_both_kinds_of_name(|name| {
        for call in ["listen", "memfd_create", "ftruncate", "fallocate"] {
            let strace =
                ["strace", "-f", &format!("--trace={call}"), &format!("--inject={call}:signal=KILL")].map(String::from);
            program.rank(0).env("PSHM_JOB", name).prefix(strace).spawn().expect_signal(SIGKILL);
            Process::expect_success(launches(&program, name, 3).map(Launch::spawn));
        }
    });
}

#[test]
fn odd_names_never_alias() {
    Job::new(1).run_unjoined(|| {
        let stem = variable::<String>("PSHM_JOB").unwrap();
        let named = |end: &[u8]| Endpoint::builder().job(OsString::from_vec([stem.as_bytes(), end].concat())).join();
        let longest = |last| [vec![b'x'; 89 - stem.len()], vec![last]].concat();
        let texts = ["", " ", "a", "A", "a ", ".", "..", "\n", "%20", "_", "\\", "é", "e\u{301}", "日本", "\u{fffd}"];
        let ends = texts.map(Vec::from).into_iter().chain([vec![0xfe], vec![0xff], longest(b'a'), longest(b'b')]);
        // An alias would find its rank taken, as the same name does.
        let jobs = Vec::from_iter(ends.map(|end| (named(&end).unwrap(), end)));
        for (endpoint, end) in &jobs {
            assert_fails!(named(end), Error::RankTaken { rank: 0, .. });
            work(endpoint);
        }
        assert_fails!(named(&[longest(b'a'), vec![b'a']].concat()), Error::Setting { .. });
        assert_fails!(named(b"\0"), Error::Setting { .. });
        assert_fails!(Endpoint::builder().job("").join(), Error::Setting { .. });
    });
}
