//! A store's locks exclude, lose no wake-up, and pass from a dead holder to exactly one.

use crate::os::atomic::AtomicU32;
use crate::os::atomic::Ordering::{Acquire, Relaxed, Release};
use crate::os::memory::{Region, Shared};
use crate::os::thread::{enable_remote_fences, fence_processes};
use crate::sync::event::{Event, Fenced};
use crate::sync::mutex::RawMutex;
use crate::{Thread, check, thread};

pub const FENCINGS: [Fenced; 2] = [Fenced::ByBoth, Fenced::BySleeper];
/// The token of the member that dies.
const VICTIM: u64 = 9;

/// The steps of `Membership::wait_fenced`, without its spinning.
fn wait(event: &Event, fenced: Fenced, attempt: impl FnMut() -> bool) {
    wait_announced(event, fenced, || {}, attempt);
}

pub fn wait_announced(event: &Event, fenced: Fenced, announce: impl Fn(), mut attempt: impl FnMut() -> bool) {
    while !attempt() {
        let ticket = event.prepare_to_sleep();
        announce();
        assert!(fenced == Fenced::ByBoth || fence_processes());
        if attempt() {
            return;
        }
        event.sleep(ticket, None);
    }
}

/// Threads that sleep until a count reaches `changes`. It is relaxed, to lend the event no ordering.
fn sleepers_and_notifier(fenced: Fenced, sleepers: usize, changes: u32) -> Vec<Thread> {
    if fenced == Fenced::BySleeper {
        enable_remote_fences(1);
    }
    let shared = Shared::<(Event, AtomicU32)>::default();
    let notifier = thread(&shared, move |shared| {
        for count in 1..=changes {
            shared.1.store(count, Relaxed);
            shared.0.notify(fenced);
        }
    });
    let sleeper = |_| thread(&shared, move |shared| wait(&shared.0, fenced, || shared.1.load(Relaxed) == changes));
    (0..sleepers).map(sleeper).chain([notifier]).collect()
}

#[test]
fn notify_against_sleep() {
    for fenced in FENCINGS {
        check(4, move || sleepers_and_notifier(fenced, 1, 2));
    }
}

#[test]
fn two_sleepers() {
    for fenced in FENCINGS {
        check(2, move || sleepers_and_notifier(fenced, 2, 1));
    }
}

/// A mutex and its value, which is read plainly, so that two holders at once fail the model.
#[derive(Clone)]
struct Lock {
    mutex: Shared<RawMutex>,
    value: Region,
    victim_is_over: Shared<AtomicU32>,
}

impl Lock {
    fn new() -> Self {
        Self { mutex: Shared::default(), value: Region::zeroed(8), victim_is_over: Shared::default() }
    }

    fn attempt(&self, me: u64) -> bool {
        self.mutex.try_lock_or_inherit(me, |holder| holder == VICTIM && self.victim_is_over.load(Acquire) != 0)
    }

    /// As `Membership::lock`: sleepers always use `membarrier`, whichever way the holder unlocks.
    fn lock(&self, me: u64) {
        if !self.mutex.try_lock(me) {
            wait(&self.mutex.unlocked, Fenced::BySleeper, || self.attempt(me));
        }
    }

    fn add(&self, amount: u64) -> u64 {
        let old = self.value.read_payload(0);
        self.value.write_payload(0, old + amount);
        old
    }

    /// An odd value is half changed, and must be reported to the first holder that meets it and no other.
    fn use_and_unlock(&self, fenced: Fenced) {
        let is_broken = self.mutex.is_broken();
        assert_eq!(self.add(if is_broken { 1 } else { 2 }) % 2 == 1, is_broken);
        self.mutex.set_broken(false);
        self.mutex.unlock(fenced);
    }

    fn locker(&self, me: u64, fenced: Fenced) -> Thread {
        thread(self, move |lock| {
            lock.lock(me);
            lock.use_and_unlock(fenced);
        })
    }

    /// Dies half way through a change, and is retired.
    fn die_holding(&self) {
        self.add(1);
        self.victim_is_over.store(1, Release);
    }
}

fn lockers(count: u64, fenced: Fenced) -> Vec<Thread> {
    // Without remote fences, as for a holder that `membarrier` cannot reach.
    if fenced == Fenced::BySleeper {
        enable_remote_fences(count as usize);
    }
    let lock = Lock::new();
    (1..=count).map(|me| lock.locker(me, fenced)).collect()
}

#[test]
fn two_lockers() {
    for fenced in FENCINGS {
        check(4, move || lockers(2, fenced));
    }
}

#[test]
fn three_lockers() {
    for fenced in FENCINGS {
        check(2, move || lockers(3, fenced));
    }
}

#[test]
fn one_of_two_inherits() {
    check(3, || {
        let lock = Lock::new();
        assert!(lock.mutex.try_lock(VICTIM));
        lock.die_holding();
        vec![lock.locker(1, Fenced::ByBoth), lock.locker(2, Fenced::ByBoth)]
    });
}

#[test]
fn death_against_sleep() {
    check(4, || {
        let lock = Lock::new();
        assert!(lock.mutex.try_lock(VICTIM));
        let victim_and_keeper = thread(&lock, |lock| {
            lock.die_holding();
            lock.mutex.unlocked.notify(Fenced::ByBoth);
        });
        vec![lock.locker(1, Fenced::ByBoth), victim_and_keeper]
    });
}
