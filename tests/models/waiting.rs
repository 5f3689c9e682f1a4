//! The loop of every wait of a job misses no handler's work, no death, and nothing that was sent before a death.

use std::cell::Cell;

use crate::error::Boxed;
use crate::os::atomic::AtomicU32;
use crate::os::atomic::Ordering::{Relaxed, Release};
use crate::os::memory::Shared;
use crate::progress::Step;
use crate::progress::wait::{Serve, Wait};
use crate::ring::port::Port;
use crate::segment::layout::Doorbell;
use crate::segment::waits::WaitNote;
use crate::{Deadline, Error, Result, check, new_doorbell, thread};

/// A rank whose `poll` returns how many handlers it has run.
struct Rank<P> {
    port: Port,
    poll: P,
}

impl<P: Fn() -> usize> Rank<P> {
    /// `is_done` is told whether a sleep comes next.
    fn wait(&self, mut is_done: impl FnMut(bool) -> bool) -> Result<()> {
        let step = |wait: &mut Wait| Ok(if is_done(wait.is_drowsy()) { Step::Done(()) } else { Step::Stalled });
        Wait::new(Deadline, WaitNote).until(self, || Some(Error::Died), step)
    }
}

impl<P: Fn() -> usize> Serve for Rank<P> {
    fn port(&self) -> &Port {
        &self.port
    }

    fn serve(&self) -> Result<usize, Boxed> {
        Ok((self.poll)())
    }

    fn quick_poll(&self, _looks: u32) -> Option<Result<usize, Boxed>> {
        None
    }
}

/// The wait of a rank that has no handlers, and whose peers do not die.
pub fn sleep_until(doorbell: &Shared<Doorbell>, is_done: impl FnMut(bool) -> bool) {
    Rank { port: Port::new(doorbell.clone(), None), poll: || 0 }.wait(is_done).unwrap();
}

struct Job {
    doorbell: Shared<Doorbell>,
    sent: AtomicU32,
    alarms: Shared<AtomicU32>,
}

impl Job {
    fn new() -> Shared<Self> {
        Shared::new(Self { doorbell: new_doorbell().into(), sent: 0.into(), alarms: Shared::default() })
    }
}

#[test]
fn what_only_handlers_see_ends_a_wait() {
    check(3, || {
        let job = Job::new();
        let sender = thread(&job, |job| {
            for count in 1..=2 {
                job.sent.store(count, Relaxed);
                job.doorbell.wake();
            }
        });
        let receiver = thread(&job, |job| {
            let handled = Cell::new(0);
            let poll = || {
                let sent = job.sent.load(Relaxed);
                (sent - handled.replace(sent)) as usize
            };
            Rank { port: Port::new(job.doorbell.clone(), None), poll }.wait(|_| handled.get() == 2).unwrap();
        });
        vec![sender, receiver]
    });
}

/// The victim dies before it can wake anybody, so only the alarm does.
#[test]
fn a_death_ends_a_wait_but_never_before_the_last_message() {
    for (sent, outcome) in [(0, &Err(Error::Died)), (1, &Ok(()))] {
        check(4, move || {
            let job = Job::new();
            let victim = thread(&job, move |job| {
                job.sent.store(sent, Relaxed);
                job.alarms.fetch_add(1, Release);
                job.doorbell.wake();
            });
            let survivor = thread(&job, move |job| {
                let rank = Rank { port: Port::new(job.doorbell.clone(), Some(job.alarms.clone())), poll: || 0 };
                assert_eq!(&rank.wait(|_| job.sent.load(Relaxed) == 1), outcome);
            });
            vec![victim, survivor]
        });
    }
}
