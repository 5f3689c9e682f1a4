//! The biased lock excludes while its favour changes hands, and wakes whoever failed to take it.

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use crate::os::memory::{Region, Shared};
use crate::os::thread::{enable_remote_fences, leave_out_membarrier};
use crate::sync::biased::Lock;
use crate::sync::event::Bell;
use crate::{Thread, check, thread};

/// A count is read plainly under the lock, so that holders that are not ordered fail the model.
#[derive(Clone)]
struct Counter {
    lock: Shared<Lock<Region>>,
    bell: Shared<Bell>,
}

impl Counter {
    fn try_add(&self) -> bool {
        self.lock.try_lock().map(|count| count.write_payload(0, count.read_payload(0) + 1)).is_some()
    }

    fn try_times(&self, times: usize) {
        (0..times).for_each(|_| _ = self.try_add());
    }

    /// A lost wake-up is a sleep for ever.
    fn add(&self) {
        let mut ticket = None;
        while !self.try_add() {
            match ticket.take() {
                Some(ticket) => self.bell.sleep(ticket, None),
                None => ticket = Some(self.bell.prepare_to_sleep()),
            }
        }
    }
}

/// One thread takes the lock first, which makes it the favourite. It then starts the `others`, and runs `first`.
fn race(first: fn(&Counter), others: &'static [fn(&Counter)]) -> Vec<Thread> {
    let bell = Shared::<Bell>::default();
    let counter = Counter { lock: Shared::new(Lock::new(Region::zeroed(8), bell.clone())), bell };
    vec![thread(&counter, move |counter| {
        assert!(counter.try_add());
        for other in others {
            loom::thread::spawn(thread(&counter, |counter| other(&counter)));
        }
        first(&counter);
    })]
}

fn race_with_membarrier(first: fn(&Counter), others: &'static [fn(&Counter)]) -> Vec<Thread> {
    enable_remote_fences(1 + others.len());
    race(first, others)
}

#[test]
fn a_second_thread_ends_the_favour_and_nobody_is_left_asleep() {
    check(2, || race_with_membarrier(Counter::add, &[Counter::add]));
}

/// Two turns in a row earn the favour here. The first favourite may be anywhere in taking the lock meanwhile.
#[test]
fn the_favour_changes_hands() {
    check(2, || race_with_membarrier(|counter| counter.try_times(1), &[|counter| counter.try_times(3)]));
}

#[test]
fn two_threads_end_the_favour_at_once() {
    check(1, || {
        race_with_membarrier(
            |counter| counter.try_times(1),
            &[|counter| counter.try_times(1), |counter| counter.try_times(1)],
        )
    });
}

#[test]
fn where_membarrier_is_denied_nobody_is_favoured() {
    check(3, || race(Counter::add, &[Counter::add]));
}

#[test]
fn two_threads_hold_it_at_once_if_membarrier_is_left_out() {
    // Noted instead of panicking, since loom cannot unwind through a guard. Loom does not see these.
    static IS_HELD: AtomicBool = AtomicBool::new(false);
    static HAS_OVERLAPPED: AtomicBool = AtomicBool::new(false);
    fn hold(counter: &Counter) {
        if let Some(count) = counter.lock.try_lock() {
            HAS_OVERLAPPED.fetch_or(IS_HELD.swap(true, Relaxed), Relaxed);
            count.write_payload(0, 1);
            IS_HELD.store(false, Relaxed);
        }
    }
    check(3, || race_with_membarrier(hold, &[hold]));
    assert!(!HAS_OVERLAPPED.load(Relaxed));
    check(3, || {
        leave_out_membarrier();
        race_with_membarrier(hold, &[hold])
    });
    assert!(HAS_OVERLAPPED.load(Relaxed));
}
