//! Memory, address space and mappings follow what is live.

use std::fs;

use nix::sys::resource::{Resource, setrlimit};
use pshm::{Deadline, Endpoint, Error};

use crate::common::inspect::{descriptors, field, segment_memory};
use crate::common::{Job, Process, check, fill, hear, payload, say};
use crate::{assert_fails, await_that, draw, join, start, work};

const MIB: usize = 1 << 20;

fn file_len() -> usize {
    let (path, _) = descriptors("self").into_iter().find(|(_, target)| target.contains("memfd:pshm:")).unwrap();
    fs::metadata(path).unwrap().len() as usize
}

/// The lengths of this process's mappings of its segment.
fn mappings() -> Vec<usize> {
    let maps = fs::read_to_string("/proc/self/maps").unwrap();
    let len = |line: &str| {
        let (start, end) = line.split(' ').next()?.split_once('-')?;
        Some(usize::from_str_radix(end, 16).ok()? - usize::from_str_radix(start, 16).ok()?)
    };
    maps.lines().filter(|line| line.contains("memfd:pshm:")).filter_map(len).collect()
}

fn status_bytes(name: &str) -> usize {
    field("/proc/self".as_ref(), name).trim_end_matches(" kB").parse::<usize>().unwrap() << 10
}

#[track_caller]
fn assert_stays_within(most: usize, body: impl FnOnce()) {
    let size = || [file_len(), mappings().iter().sum()];
    let before = size();
    body();
    assert!(size().into_iter().zip(before).all(|(now, before)| now <= before + most), "{:?} from {before:?}", size());
}

#[test]
fn small_buffers_that_are_kept_do_not_pin_the_room_of_large_ones() {
    Job::new(1).run(|endpoint| {
        let keep_small =
            |_| endpoint.create_buffer(32 * MIB).map(drop).and_then(|()| endpoint.create_buffer(64)).unwrap();
        assert_stays_within(100 * MIB, || drop(Vec::from_iter((0..100).map(keep_small))));
    });
}

#[test]
fn a_buffer_that_grows_step_by_step_reuses_its_room() {
    Job::new(1).run(|endpoint| {
        let mut buffer = endpoint.create_buffer(0).unwrap();
        assert_stays_within(32 * MIB, || {
            (0..4 * MIB).step_by(8192).for_each(|len| buffer = endpoint.create_buffer(len).unwrap())
        });
    });
}

#[test]
fn ranks_that_create_and_free_at_once_share_the_file_and_never_a_page() {
    Job::new(4).run(|endpoint| {
        let before = file_len();
        let mut kept: [Option<(usize, pshm::SharedBuffer)>; 4] = Default::default();
        endpoint.barrier().unwrap();
        for round in 0..1500 {
            let key = (endpoint.rank(), round);
            let mut buffer = endpoint.create_buffer(draw(key, MIB >> draw((key, 1), 8))).unwrap();
            assert!(buffer.iter().step_by(512).all(|&byte| byte == 0));
            fill(key, &mut buffer);
            if let Some((round, old)) = kept[draw((key, 2), 4)].replace((round, buffer)) {
                check((endpoint.rank(), round), old.len(), &old);
            }
        }
        assert!(file_len() < before + 3 * 4 * 5 * MIB);
    });
}

#[test]
fn a_size_that_recurs_keeps_its_pages_for_a_moment() {
    Job::new(2).run(|endpoint| {
        let faults =
            || nix::sys::resource::getrusage(nix::sys::resource::UsageWho::RUSAGE_THREAD).unwrap().minor_page_faults();
        let mut fewest = i64::MAX;
        for round in 0..10 {
            let before = faults();
            if endpoint.rank() == 0 {
                let mut buffer = endpoint.create_buffer(6 * MIB - round).unwrap();
                assert!(buffer.iter().all(|&byte| byte == 0));
                fill(round, &mut buffer);
                endpoint.send_buffer(1, buffer).unwrap();
            } else {
                check(round, 6 * MIB - round, &endpoint.recv().unwrap());
            }
            endpoint.barrier().unwrap();
            fewest = fewest.min(faults() - before);
        }
        assert!(fewest < 10, "{fewest} page faults");
        await_that("the spare buffer is freed", || segment_memory() < 4 * MIB);
    });
}

#[test]
fn a_receiver_keeps_few_mappings_of_buffers_that_it_has_dropped() {
    Job::new(7).run(|endpoint| {
        if endpoint.rank() != 0 {
            let buffers = Vec::from_iter((0..256).map(|_| endpoint.create_buffer(1).unwrap()));
            return buffers.into_iter().for_each(|buffer| endpoint.send_buffer(0, buffer).unwrap());
        }
        (0..6 * 256).for_each(|_| drop(endpoint.recv().unwrap()));
        assert!(mappings().len() < 10, "{}", mappings().len());
    });
}

#[test]
fn a_refused_buffer_or_window_has_done_nothing() {
    Job::new(1).run(|endpoint| {
        let room = (status_bytes("VmSize") + 200 * MIB) as u64;
        setrlimit(Resource::RLIMIT_AS, room, room).unwrap();
        assert_stays_within(0, || {
            for _ in 0..20 {
                for error in
                    [endpoint.create_buffer(300 * MIB).unwrap_err(), endpoint.create_window(300 * MIB).unwrap_err()]
                {
                    assert!(error.to_string().contains("ulimit -v"), "{error}");
                }
            }
        });
        assert_stays_within(400 * MIB, || {
            [MIB, 150 * MIB, 150 * MIB, 150 * MIB, 120 * MIB]
                .into_iter()
                .for_each(|len| drop(endpoint.create_buffer(len).unwrap()));
        });
    });
}

#[test]
#[ignore = "needs a vm.max_map_count of at most 2097152"]
fn running_out_of_mappings_is_blamed_on_their_limit() {
    let most: usize = fs::read_to_string("/proc/sys/vm/max_map_count").unwrap().trim().parse().unwrap();
    assert!(most <= 1 << 21, "this test needs a vm.max_map_count that it can reach, not {most}");
    Job::new(1).run(|endpoint| {
        let (file, mut others) = (fs::File::open("/proc/self/exe").unwrap(), Vec::with_capacity(most + 1));
        others.extend((0..).map_while(|_| memmap2::MmapOptions::new().len(1).map_raw_read_only(&file).ok()));
        let refused = endpoint.create_buffer(1);
        drop(others);
        assert!(refused.unwrap_err().to_string().contains("vm.max_map_count"));
    });
}

#[test]
fn long_messages_from_many_senders_take_no_more_than_the_receive_limit() {
    const LEN: usize = 40 * MIB;
    Job::new(7).env("PSHM_RECEIVE_LIMIT", "50M").run(|endpoint| {
        if endpoint.rank() != 0 {
            return endpoint.send(0, &payload(endpoint.rank(), LEN)).unwrap();
        }
        let before = status_bytes("VmData");
        for _ in 1..7 {
            let message = endpoint.recv().unwrap();
            assert!(status_bytes("VmData") < before + 50 * MIB);
            check(message.source(), LEN, &message);
        }
    });
}

#[test]
fn a_stopped_sender_gives_up_its_room_and_starts_over() {
    const LEN: usize = 40 * MIB;
    let program = Job::new(3).env("PSHM_RECEIVE_LIMIT", "50M").program(|| {
        let endpoint = join();
        hear();
        if endpoint.rank() != 0 {
            let bytes = payload(endpoint.rank(), LEN);
            say("sending");
            (0..endpoint.rank()).for_each(|_| endpoint.send(0, &bytes).unwrap());
        } else {
            assert_fails!(endpoint.recv_by(Deadline::NOW), Error::WouldBlock);
            say("begun");
            for from in [2_usize, 2, 1] {
                check(from, LEN, &endpoint.recv().unwrap());
                say("received");
            }
        }
        endpoint.barrier().unwrap();
    });
    let [mut receiver, mut stopped, mut other] = start(&program);
    stopped.tell("send");
    stopped.expect_line("sending");
    stopped.await_sleep();
    stopped.stop();
    receiver.tell("receive");
    receiver.expect_line("begun");
    other.tell("send");
    (0..2).for_each(|_| receiver.expect_line("received"));
    stopped.signal(nix::sys::signal::SIGCONT);
    Process::expect_success([receiver, stopped, other]);
}

#[test]
#[allow(unsafe_code)]
#[ignore = "needs root, with CAP_IPC_LOCK"]
fn after_mlockall_memory_still_follows_use_or_the_limit_is_named() {
    let program = Job::new(16).program(|| {
        let locks = std::env::var("PSHM_RANK").unwrap() == "0";
        // SAFETY: it takes no pointers.
        assert!(!locks || unsafe { libc::mlockall(libc::MCL_FUTURE) } == 0);
        work(&Endpoint::join().inspect(|_| assert!(segment_memory() < 16 * MIB)).unwrap());
    });
    let limited = Job::new(1).program(|| {
        setrlimit(Resource::RLIMIT_MEMLOCK, 4 << 20, 4 << 20).unwrap();
        crate::common::become_user(61001);
        // SAFETY: it takes no pointers.
        assert_eq!(unsafe { libc::mlockall(libc::MCL_FUTURE) }, 0);
        assert!(Endpoint::join().unwrap_err().to_string().contains("ulimit -l"));
    });
    const CAP_IPC_LOCK: u64 = 1 << 14;
    let rights = u64::from_str_radix(&field("/proc/self".as_ref(), "CapEff"), 16).unwrap();
    assert!(rights & CAP_IPC_LOCK != 0, "this test needs root, with the right to lock any amount of memory");
    Process::expect_success(program.spawn_all());
    Process::expect_success(limited.spawn_all());
}
