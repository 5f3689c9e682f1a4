//! The memory that a channel takes, and that waiters sleep.

use std::time::Instant;

use pshm::channel::{Notifier, wait_any};

use crate::common::seccomp::deny;
use crate::*;

#[test]
fn a_channel_takes_about_50_kib_and_16_bytes_for_each_place_of_a_long_backlog() {
    alone(|| {
        for (capacity, most) in [(1024, 56 << 10), (1 << 16, (1 << 20) + (24 << 10))] {
            let topic = channel().capacity(capacity);
            let _member = topic.publisher::<u64>().unwrap();
            work(&topic);
            // Larger pages round each part up.
            assert!(allocated() <= most + 5 * (page_size() - 4096), "{} bytes", allocated());
        }
    });
}

fn page_size() -> usize {
    nix::unistd::sysconf(nix::unistd::SysconfVar::PAGE_SIZE).unwrap().unwrap() as usize
}

#[test]
fn pages_come_with_use_and_go_when_idle_even_without_fallocate() {
    let member = program(|| {
        if halt() == "1" {
            deny(libc::SYS_fallocate, libc::ENOSYS);
        }
        let topic = numbered(std::process::id() as usize);
        let (publisher, subscriber) = (topic.publisher::<[u8]>().unwrap(), topic.subscriber::<[u8]>().unwrap());
        publisher.publish(publisher.loan_slice(16 << 20).now()).unwrap();
        assert!((16 << 20..17 << 20).contains(&allocated()));
        drop(subscriber.recv().now());
        await_that("the pages have gone", || allocated() < 3 << 20);
    });
    Process::expect_success(Site::plain().race(&member, 2));
}

fn switches(thread: &std::path::Path) -> u64 {
    field(thread, "voluntary_ctxt_switches").parse().unwrap()
}

fn processor_ticks(process: &Process) -> u64 {
    let stat = fs::read_to_string(format!("/proc/{}/stat", process.pid())).unwrap();
    stat.rsplit(')').next().unwrap().split_whitespace().skip(11).take(2).map(|it| it.parse::<u64>().unwrap()).sum()
}

#[test]
fn every_way_of_waiting_sleeps() {
    let waiter = program(|| {
        let way: usize = halt().parse().unwrap();
        if way % 2 == 1 {
            deny(libc::SYS_futex_waitv, libc::ENOSYS);
        }
        let subscriber = channel().subscriber::<u64>().unwrap();
        say(READY);
        match way / 2 {
            0 => drop(subscriber.recv().wait().unwrap()),
            1 => drop(futures::block_on(subscriber.recv()).unwrap()),
            2 => assert_eq!(wait_any(&[&subscriber]), Ok(0)),
            _ => assert_eq!(sources::poll_for(&Notifier::new().unwrap(), &[&subscriber]), 0),
        }
    });
    let (member, site) = (puppet(channel), Site::plain());
    let (mut publisher, mut waiters) = (site.start(&member, "publisher"), site.race(&waiter, 8));
    waiters.iter_mut().for_each(|waiter| waiter.expect_line(READY));
    waiters.iter_mut().for_each(Process::await_sleep);
    let counts = |waiter: &Process| Vec::from_iter(threads(waiter.pid()).into_iter().map(|it| (switches(&it), it)));
    let (began, before) = (Instant::now(), Vec::from_iter(waiters.iter().map(|it| (processor_ticks(it), counts(it)))));
    std::thread::sleep(Duration::from_millis(1500));
    for (waiter, (ticks, counts)) in waiters.iter().zip(before) {
        assert!(processor_ticks(waiter) - ticks < 20, "it spins");
        for (count, thread) in counts {
            let (name, woken) = (field(&thread, "Name"), switches(&thread) - count);
            let allowed = if name == "pshm-channels" { 12 * (began.elapsed().as_secs() + 1) } else { 3 };
            assert!(woken <= allowed, "{name} woke {woken} times");
        }
    }
    publisher.must("send 7");
    Process::expect_success(waiters);
}
