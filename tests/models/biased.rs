//! The biased lock excludes while its favour changes hands, and wakes whoever failed to take it.

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use crate::os::memory::{Region, Shared};
use crate::os::thread::{enable_remote_fences, leave_out_membarrier};
use crate::sync::biased::Lock;
use crate::sync::event::{Bell, Fenced};
use crate::{Thread, check, thread};

/// The lock's value is a count that is read plainly, so that two holders at once fail the model.
#[derive(Clone)]
struct Counter {
    lock: Shared<Lock<Region>>,
    bell: Shared<Bell>,
}

impl Counter {
    fn new() -> Self {
        let bell = Shared::<Bell>::default();
        Self { lock: Shared::new(Lock::new(Region::zeroed(8), bell.clone())), bell }
    }

    /// A lost wake-up is a sleep for ever.
    fn add(&self) {
        let mut ticket = None;
        let count = loop {
            match (self.lock.try_lock(), ticket.take()) {
                (Some(count), _) => break count,
                (None, Some(ticket)) => self.bell.sleep(ticket, None),
                (None, None) => ticket = Some(self.bell.prepare_to_sleep(Fenced::ByBoth)),
            }
        };
        assert!(self.lock.is_held_by_this_thread());
        count.write_payload(0, count.read_payload(0) + 1);
    }
}

/// Threads that each take the lock this many times. The first to come is the favourite, and any becomes it after two in a row.
fn adders(turns: &[usize]) -> Vec<Thread> {
    let counter = Counter::new();
    turns.iter().map(|&turns| thread(&counter, move |counter| (0..turns).for_each(|_| counter.add()))).collect()
}

fn favoured_adders(turns: &[usize]) -> Vec<Thread> {
    enable_remote_fences(turns.len());
    adders(turns)
}

#[test]
fn a_second_thread_ends_the_favour() {
    check(4, || favoured_adders(&[2, 1]));
}

/// The first favourite may be anywhere in taking the lock while the second is chosen, and loses the favour again.
#[test]
fn the_favour_changes_hands() {
    check(3, || favoured_adders(&[3, 3]));
}

#[test]
fn two_threads_end_the_favour_at_once() {
    check(2, || favoured_adders(&[2, 1, 1]));
}

#[test]
fn without_membarrier_nobody_is_favoured() {
    check(3, || adders(&[2, 2]));
}

#[test]
fn two_threads_hold_it_at_once_if_membarrier_is_left_out() {
    /// Noted instead of panicking, since loom cannot unwind through a guard.
    static HAS_OVERLAPPED: AtomicBool = AtomicBool::new(false);
    fn overlaps(has_membarrier: bool) -> bool {
        check(3, move || {
            enable_remote_fences(2);
            if !has_membarrier {
                leave_out_membarrier();
            }
            let shared = (Counter::new(), Shared::new(AtomicBool::new(false)));
            let try_twice = |(counter, is_held): (Counter, Shared<AtomicBool>)| {
                for count in (0..2).filter_map(|_| counter.lock.try_lock()) {
                    HAS_OVERLAPPED.fetch_or(is_held.swap(true, Relaxed), Relaxed);
                    count.write_payload(0, 1);
                    is_held.store(false, Relaxed);
                }
            };
            vec![thread(&shared, try_twice), thread(&shared, try_twice)]
        });
        HAS_OVERLAPPED.swap(false, Relaxed)
    }
    assert!(!overlaps(true) && overlaps(false));
}
