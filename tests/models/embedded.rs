//! Embedded locks exclude and lose no wake-up, though their sleepers' event lies elsewhere.

use crate::locks::{FENCINGS, wait_announced};
use crate::os::atomic::fence_after_update;
use crate::os::memory::{Region, Shared};
use crate::os::thread::enable_remote_fences;
use crate::sync::condvar::RawCondvar;
use crate::sync::event::{Event, Fenced};
use crate::sync::mutex::{Awaited, RawMutex};
use crate::sync::semaphore::RawSemaphore;
use crate::sync::shares::Shares;
use crate::{Thread, check, thread};

#[derive(Default)]
struct Words {
    mutex: RawMutex<Awaited>,
    shares: Shares<2>,
    semaphore: RawSemaphore,
    condvar: RawCondvar,
    for_holder: Event,
    for_readers: Event,
    for_news: Event,
}

/// The steps of `store::embedded`. The value is read plainly, so that a race on it fails the model.
#[derive(Clone)]
struct Locks {
    words: Shared<Words>,
    value: Region,
    unlocking: Fenced,
}

impl Locks {
    fn new(unlocking: Fenced, threads: usize) -> Self {
        if unlocking == Fenced::BySleeper {
            enable_remote_fences(threads);
        }
        Self { words: Shared::default(), value: Region::zeroed(8), unlocking }
    }

    fn add(&self) {
        self.value.write_payload(0, self.value.read_payload(0) + 1);
    }

    fn await_holder(&self, attempt: impl FnMut() -> bool) {
        wait_announced(&self.words.for_holder, Fenced::BySleeper, || self.words.mutex.mark_awaited(), attempt);
    }

    fn lock(&self, me: u64) {
        self.await_holder(|| self.words.mutex.try_lock_or_inherit(me, |_| false));
    }

    fn unlock(&self) {
        if self.words.mutex.is_marked() {
            self.words.mutex.clear_mark(&self.words.for_holder);
        }
        if self.words.mutex.release(self.unlocking) {
            self.words.for_holder.notify(Fenced::ByBoth);
        }
    }

    fn locker(&self, me: u64, times: usize) -> Thread {
        thread(self, move |locks| {
            for _ in 0..times {
                locks.lock(me);
                locks.add();
                locks.unlock();
            }
        })
    }

    fn writer(&self, me: u64) -> Thread {
        thread(self, move |locks| {
            locks.lock(me);
            fence_after_update();
            wait_announced(
                &locks.words.for_readers,
                Fenced::ByBoth,
                || {},
                || locks.words.shares.living(|_| false).is_none(),
            );
            locks.add();
            locks.unlock();
        })
    }

    /// False if it has given way.
    fn try_to_read(&self, me: u64) -> bool {
        let (words, shares) = (&self.words, &self.words.shares);
        let Some(slot) = shares.try_add(me) else { return false };
        let has_read = words.mutex.holder() == 0;
        has_read.then(|| self.value.read_payload(0));
        assert!(!has_read && shares.try_remove_at(slot, me) || shares.try_remove(me));
        if words.mutex.holder() != 0 {
            words.for_readers.notify(Fenced::ByBoth);
        }
        has_read
    }

    fn reader(&self, me: u64) -> Thread {
        thread(self, move |locks| {
            while !locks.try_to_read(me) {
                locks.await_holder(|| locks.words.mutex.holder() == 0);
            }
        })
    }
}

#[test]
fn a_holder_that_locks_again_strands_nobody() {
    for unlocking in FENCINGS {
        check(3, move || {
            let locks = Locks::new(unlocking, 2);
            vec![locks.locker(1, 2), locks.locker(2, 1)]
        });
    }
}

#[test]
fn three_lockers() {
    check(2, || {
        let locks = Locks::new(Fenced::ByBoth, 3);
        (1..=3).map(|me| locks.locker(me, 1)).collect()
    });
}

#[test]
fn a_reader_against_a_writer() {
    for unlocking in FENCINGS {
        check(3, move || {
            let locks = Locks::new(unlocking, 2);
            vec![locks.reader(1), locks.writer(2)]
        });
    }
}

#[test]
fn two_readers_of_one_member_against_a_writer() {
    check(1, || {
        let locks = Locks::new(Fenced::ByBoth, 3);
        vec![locks.reader(1), locks.reader(1), locks.writer(2)]
    });
}

#[test]
fn two_posts_reach_two_waiters() {
    check(2, || {
        let locks = Locks::new(Fenced::ByBoth, 3);
        let waiter = || {
            thread(&locks, |Locks { words, value, .. }| {
                wait_announced(
                    &words.for_news,
                    Fenced::ByBoth,
                    || words.semaphore.mark_awaited(),
                    || words.semaphore.try_take(),
                );
                assert_eq!(value.read_payload(0), 1);
            })
        };
        let poster = thread(&locks, |locks| {
            locks.add();
            for _ in 0..2 {
                if locks.words.semaphore.give(1, || &locks.words.for_news).unwrap() {
                    locks.words.for_news.notify(Fenced::ByBoth);
                }
            }
        });
        vec![waiter(), waiter(), poster]
    });
}

#[test]
fn a_notification_after_the_unlock_reaches_its_waiter() {
    check(3, || {
        let locks = Locks::new(Fenced::ByBoth, 2);
        let waiter = thread(&locks, |locks| {
            locks.lock(1);
            while locks.value.read_payload(0) == 0 {
                let stamp = locks.words.condvar.enter(7);
                locks.unlock();
                wait_announced(&locks.words.for_news, Fenced::ByBoth, || {}, || locks.words.condvar.is_notified(stamp));
                locks.lock(1);
            }
            locks.unlock();
        });
        let notifier = thread(&locks, |locks| {
            locks.locker(2, 1)();
            if locks.words.condvar.notify(|| &locks.words.for_news) {
                locks.words.for_news.notify(Fenced::ByBoth);
            }
        });
        vec![waiter, notifier]
    });
}

/// Member 1 starts at the last slot, which member 3 has at first. So its two shares can lie on both sides of the writer.
#[test]
fn a_reader_that_gives_way_moves_no_other_share() {
    check(4, || {
        let locks = Locks::new(Fenced::ByBoth, 3);
        assert_eq!(locks.words.shares.try_add(3), Some(1));
        let staying = thread(&locks, |locks| {
            assert!(locks.words.shares.try_remove(3));
            if locks.words.shares.try_add(1).is_some() && locks.words.mutex.holder() == 0 {
                locks.value.read_payload(0);
            }
        });
        let writer = thread(&locks, |locks| {
            assert!(locks.words.mutex.try_lock(2));
            fence_after_update();
            locks.words.shares.living(|_| false).is_none().then(|| locks.add());
        });
        vec![thread(&locks, |locks| _ = locks.try_to_read(1)), staying, writer]
    });
}

/// The first of two wakers is stopped for good just before its notification.
#[test]
fn a_stopped_waker_hides_no_sleeper_from_the_next() {
    let wakes: [fn(&Locks) -> bool; 3] = [
        |locks| {
            locks.words.mutex.clear_mark(&locks.words.for_holder);
            locks.words.mutex.release(Fenced::ByBoth)
        },
        |locks| locks.words.semaphore.give(1, || &locks.words.for_holder).unwrap(),
        |locks| locks.words.condvar.notify(|| &locks.words.for_holder),
    ];
    for (kind, wake) in wakes.into_iter().enumerate() {
        check(3, move || {
            let locks = Locks::new(Fenced::ByBoth, 2);
            let stamp = locks.words.condvar.enter(7);
            assert!(locks.words.mutex.try_lock(1));
            let sleeper = thread(&locks, move |Locks { words, .. }| {
                let announce = || (words.mutex.mark_awaited(), words.semaphore.mark_awaited()).1;
                wait_announced(&words.for_holder, Fenced::ByBoth, announce, || match kind {
                    0 => words.mutex.holder() == 0,
                    1 => words.semaphore.try_take(),
                    _ => words.condvar.is_notified(stamp),
                });
            });
            let wakers = thread(&locks, move |locks| {
                wake(&locks);
                locks.words.mutex.try_lock(2);
                wake(&locks).then(|| locks.words.for_holder.notify(Fenced::ByBoth));
            });
            vec![sleeper, wakers]
        });
    }
}
