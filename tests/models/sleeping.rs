//! No wake-up is lost, and no ring with a record stays unwatched.

use crate::os::atomic::AtomicU32;
use crate::os::atomic::Ordering::Relaxed;
use crate::os::memory::Shared;
use crate::os::thread::enable_remote_fences;
use crate::segment::doorbell::Lane;
use crate::segment::fences::{Fences, RungIn};
use crate::segment::layout::{Doorbell, Kind};
use crate::{Thread, check, new_doorbell, sleep_until, thread};

/// A doorbell, and a count of records for each sender. The counts are relaxed, to lend it no ordering.
#[derive(Clone)]
struct Rank {
    doorbell: Shared<Doorbell>,
    records: Shared<[AtomicU32; 2]>,
}

fn lane(sender: usize) -> Lane {
    Lane::new(sender, Kind::Plain)
}

impl Rank {
    fn watching(senders: &[usize]) -> Self {
        let doorbell = Shared::new(new_doorbell());
        senders.iter().for_each(|&sender| doorbell.watch(lane(sender)));
        Self { doorbell, records: Shared::default() }
    }

    fn sender(&self, sender: usize, records: u32) -> Thread {
        thread(self, move |rank| {
            let mut rung_in = RungIn::NEVER;
            for count in 1..=records {
                rank.records[sender].store(count, Relaxed);
                if !rung_in.is_current(&rank.doorbell) {
                    rung_in = RungIn::now(&rank.doorbell);
                    rank.doorbell.ring(lane(sender));
                }
            }
        })
    }

    /// Counts the records in watched rings only.
    fn poll(&self) -> u32 {
        self.doorbell.senders(Kind::Plain).map(|sender| self.records[sender].load(Relaxed)).sum()
    }

    fn receive(&self, records: u32) {
        sleep_until(&self.doorbell, |_| self.poll() == records);
    }

    fn unwatch(&self, sender: usize) {
        self.doorbell.unwatch(lane(sender), || self.records[sender].load(Relaxed) != 0);
    }

    fn fences(&self) -> Fences {
        enable_remote_fences(2);
        Fences::new(self.doorbell.clone())
    }

    /// Becomes a busy rank, whose peers leave out their fences.
    fn open_epoch(&self, fences: &Fences) {
        while self.doorbell.unfenced_epoch.load(Relaxed) == 0 {
            fences.report_traffic(1);
        }
    }
}

#[test]
fn ring_against_sleep() {
    for watched in [&[][..], &[0]] {
        check(4, move || {
            let rank = Rank::watching(watched);
            vec![rank.sender(0, 2), thread(&rank, |rank| rank.receive(2))]
        });
    }
}

#[test]
fn two_sleepers() {
    check(2, || {
        let rank = Rank::watching(&[0]);
        vec![rank.sender(0, 1), thread(&rank, |rank| rank.receive(1)), thread(&rank, |rank| rank.receive(1))]
    });
}

/// Another thread announces a sleep between the wake-up and the use of a ticket.
#[test]
fn an_old_ticket_is_void() {
    check(3, || {
        let rank = Rank::watching(&[0]);
        let sends_then_prepares = thread(&rank, |rank| {
            rank.sender(0, 1)();
            rank.doorbell.bell.prepare_to_sleep();
        });
        vec![sends_then_prepares, thread(&rank, |rank| rank.receive(1))]
    });
}

#[test]
fn unwatch_against_two_senders() {
    check(2, || {
        let rank = Rank::watching(&[0]);
        let receiver = thread(&rank, |rank| {
            rank.unwatch(0);
            rank.receive(2);
        });
        vec![rank.sender(0, 1), rank.sender(1, 1), receiver]
    });
}

#[test]
fn unwatch_while_another_thread_sleeps() {
    for sender in [0, 1] {
        check(2, move || {
            let rank = Rank::watching(&[0]);
            vec![rank.sender(sender, 1), thread(&rank, |rank| rank.unwatch(0)), thread(&rank, |rank| rank.receive(1))]
        });
    }
}

/// The first offer is not enough, and clears the wish.
#[test]
fn want_room_against_offer_room() {
    check(4, || {
        let shared = Shared::new((Shared::new(new_doorbell()), AtomicU32::new(0)));
        let receiver = thread(&shared, |shared| {
            let (doorbell, released) = &*shared;
            for count in 1..=2 {
                released.store(count, Relaxed);
                doorbell.offer_room();
            }
        });
        let sender = thread(&shared, |shared| {
            let (doorbell, released) = &*shared;
            sleep_until(doorbell, |_| {
                let has_room = released.load(Relaxed) == 2;
                if !has_room {
                    doorbell.want_room();
                }
                has_room
            });
        });
        vec![receiver, sender]
    });
}

/// A rank may open an epoch before it prepares to sleep or, through another of its threads, after.
fn check_unfenced_sleep(before: bool, after: bool, sender: fn(&Rank) -> Thread) {
    check(2, move || {
        let rank = Rank::watching(&[0]);
        let fences = Shared::new(rank.fences());
        if before {
            rank.open_epoch(&fences);
        }
        let mut opener =
            after.then(|| thread(&(rank.clone(), fences.clone()), |(rank, fences)| rank.open_epoch(&fences)));
        let receiver = thread(&rank, move |rank| {
            sleep_until(&rank.doorbell, |is_drowsy| {
                if is_drowsy {
                    fences.restore_fences();
                    if let Some(opener) = opener.take() {
                        // Joined at once, because loom cannot schedule around the mutex in `Fences`.
                        loom::thread::spawn(opener).join().unwrap();
                    }
                }
                rank.poll() == 2
            });
        });
        vec![sender(&rank), receiver]
    });
}

#[test]
fn an_unfenced_rank_sleeps() {
    for (before, after) in [(true, false), (false, true), (true, true)] {
        check_unfenced_sleep(before, after, |rank| rank.sender(0, 2));
    }
}

#[test]
fn an_unfenced_rank_is_woken_for_other_news() {
    check_unfenced_sleep(true, false, |rank| {
        thread(rank, |rank| {
            rank.records[0].store(2, Relaxed);
            rank.doorbell.wake();
        })
    });
}

#[test]
fn an_unfenced_rank_unwatches() {
    check(3, || {
        let rank = Rank::watching(&[0]);
        let fences = rank.fences();
        rank.open_epoch(&fences);
        let receiver = thread(&rank, move |rank| {
            rank.doorbell.unwatch(lane(0), || {
                fences.restore_fences();
                rank.records[0].load(Relaxed) == 2
            });
            rank.receive(2);
        });
        vec![rank.sender(0, 2), receiver]
    });
}
