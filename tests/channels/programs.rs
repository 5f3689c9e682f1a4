//! Programs that close pshm's descriptors, end their main thread, or call `exec`.
#![allow(unsafe_code)]

use std::os::unix::process::CommandExt;

use pshm::channel::Notifier;

use crate::common::is_child;
use crate::futures::block_on;
use crate::*;

/// Closes the descriptors whose targets contain `what`, and puts empty files at their numbers.
fn close_and_reuse(what: &str) -> Vec<fs::File> {
    let numbers = || {
        let ours = descriptors("self").into_iter().filter(|(_, target)| target.contains(what));
        Vec::from_iter(ours.map(|(path, _)| path.file_name().unwrap().to_str().unwrap().parse::<i32>().unwrap()))
    };
    // SAFETY: what it breaks is under test.
    numbers().into_iter().filter(|&number| number > 2).for_each(|number| _ = unsafe { libc::close(number) });
    (0..12).map(|_| tempfile::tempfile().unwrap()).collect()
}

#[track_caller]
fn assert_untouched(files: &[fs::File]) {
    assert!(files.iter().all(|file| file.metadata().is_ok_and(|status| status.is_file() && status.len() == 0)));
}

#[test]
fn no_descriptor_takes_the_place_of_a_closed_stream() {
    let member = program(|| {
        // SAFETY: std copes with closed streams.
        (0..3).for_each(|stream| _ = unsafe { libc::close(stream) });
        let _all = (channel().worker::<u64>().unwrap(), numbered(0).worker::<u64>().unwrap(), Notifier::new().unwrap());
        // SAFETY: it only looks.
        assert!((0..3).all(|stream| unsafe { libc::fcntl(stream, libc::F_GETFD) } == -1));
    });
    let first = puppet(channel);
    for site in Site::both() {
        let _first = site.start(&first, "producer");
        site.spawn(&member).expect_exit(0);
    }
}

#[test]
fn a_member_that_has_closed_descriptors_stays_one_and_keeps_nobody_out() {
    let careless = program(|| {
        let worker = channel().worker::<u64>().unwrap();
        let files = close_and_reuse(&halt());
        say(READY);
        let _held = worker.recv().wait().unwrap();
        halt();
        drop((_held, worker));
        assert_untouched(&files);
    });
    let member = puppet(channel);
    for what in ["", "socket:", MEMORY_FILE, "eventpoll", "eventfd"] {
        let site = Site::plain();
        let mut careless = site.spawn(&careless);
        careless.expect_line(READY);
        let mut producer = site.start(&member, "producer");
        careless.await_sleep();
        assert_eq!(careless.ask(what), READY);
        producer.must("send 7");
        careless.expect_line(READY);
        let mut newcomer = site.start(&member, "worker");
        assert_eq!([newcomer.ask("try"), producer.ask("receivers")], ["none", "2"]);
        careless.tell("leave");
        careless.expect_exit(0);
    }
}

#[test]
fn calls_that_need_a_closed_descriptor_fail() {
    alone(|| {
        let (publisher, notifier) = (channel().publisher::<[u8]>().unwrap(), Notifier::new().unwrap());
        let files = close_and_reuse("");
        assert_fails!(publisher.loan_slice(1 << 20).wait(), Error::Os { errno: libc::EBADF, .. });
        assert_fails!(notifier.watch(&[]), Error::Os { errno: libc::EBADF, .. });
        drop((publisher, notifier));
        work(&channel());
        assert_untouched(&files);
    });
}

#[test]
fn a_member_that_has_closed_descriptors_waits_for_no_dead_one() {
    let careless = program(|| {
        let client = channel().client::<u64, u64>().unwrap();
        let mut calls = [6, 6].map(|value| client.send(&value).now());
        calls.iter_mut().for_each(|call| drop(call.recv().wait().unwrap()));
        let _files = close_and_reuse("");
        say(READY);
        assert_fails!(calls[0].recv().wait(), Error::Unanswered { server_died: true, .. });
        say("told by another");
        std::thread::scope(|scope| {
            scope.spawn(|| assert_fails!(client.wait_for_receivers(2).wait(), Error::Os { errno: libc::EBADF, .. }));
            assert_fails!(calls[1].recv().wait(), Error::Os { errno: libc::EBADF, .. });
        });
        assert_fails!(block_on(calls[1].recv()), Error::Os { errno: libc::EBADF, .. });
    });
    let (member, site) = (puppet(channel), Site::plain());
    let mut servers = [(); 2].map(|()| site.start(&member, "server"));
    let mut careless = site.spawn(&careless);
    servers.iter_mut().for_each(|server| server.must("serve"));
    careless.expect_line(READY);
    servers[0].kill();
    careless.expect_line("told by another");
    servers[1].kill();
    careless.expect_exit(0);
}

#[test]
fn a_member_that_calls_exec_has_died() {
    let worker = program(|| {
        let _held = channel().worker::<u64>().unwrap().recv().now();
        say(READY);
        panic!("{}", std::process::Command::new("cat").exec());
    });
    let (member, site) = (puppet(channel), Site::plain());
    let (mut heir, mut worker) = (site.start(&member, "producer, send 7, worker"), site.spawn(&worker));
    worker.expect_line(READY);
    heir.must("hold 1");
}

#[test]
fn channels_work_after_the_main_thread_and_keep_no_process_alive() {
    let member = program(|| {
        let keeps_only_a_notifier = halt() == "1";
        // The thread that forks is the child's main thread.
        if !is_child() {
            return;
        }
        // It ends even if the fault under test keeps it alive.
        common::kills::die_after(Duration::from_secs(60));
        let first = numbered(std::process::id() as usize).worker::<u64>().unwrap();
        std::thread::spawn(move || {
            await_that("the main thread has ended", || fs::read_link("/proc/self/cwd").is_err());
            let name = std::process::id() as usize;
            numbered(name).producer::<u64>().unwrap().send(&7).now();
            assert_eq!(*first.recv().now(), 7);
            work(&numbered(name + (1 << 30)));
            let notifier = Notifier::new().unwrap();
            assert_eq!(notifier.watch(&[&first]), Ok(None));
            std::mem::forget((notifier, (!keeps_only_a_notifier).then_some(first)));
        });
        // SAFETY: it ends only this thread, whose stack nothing uses.
        unsafe { libc::syscall(libc::SYS_exit, 0) };
    });
    Process::expect_success(Site::both().each_ref().into_iter().flat_map(|site| site.race(&member, 2)));
}
