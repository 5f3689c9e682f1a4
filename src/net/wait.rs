//! Waiting: spin, yield, then sleep, serving handlers throughout.

use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

use super::inbox::Inbox;
use super::outbox::Outbox;
use super::{Net, local};
use crate::error::Boxed;
use crate::os::prefetch::prefetch_for_writing;
use crate::os::thread::YIELD_TIME;
use crate::segment::doorbell::Ticket;
use crate::segment::layout::Kind;
use crate::segment::waits::{Reason, Wait};
use crate::{Deadline, Error, Result};

/// The most messages that one poll takes from one ring.
pub const BATCH: usize = 64;
/// Polls that take about 3 µs, which is what a wake-up would cost.
const SPINS: u32 = 320;
/// Between two full steps of a wait, this many look only at the rings. The later half pause, which would
/// delay a near core's answer, but lets a distant one keep the line until it has written it.
const GLANCES: u32 = 64;
/// With more ranks than cores one yield outlasts that time, and a few beat a sleep.
const LEAST_YIELDS: u32 = 4;

/// The work that a waiting thread does for others.
pub trait Serve {
    /// Runs a batch of handlers from each ring, and whatever else is due. Returns how many.
    fn serve(&self) -> Result<usize, Boxed>;
    /// Runs the handler of a ring that was empty just now, if it can. Returns how many ran.
    fn serve_request(&self, inbox: &Inbox) -> Result<usize, Boxed>;
    fn serve_reply(&self, inbox: &Inbox) -> Result<usize, Boxed>;
}

/// How far a wait has gone towards sleeping since it last had work.
pub struct Idle {
    deadline: Deadline,
    spins: u32,
    /// The glances that are left until the next full step.
    glances: u32,
    /// Pauses between attempts while spinning.
    gap: u32,
    yields: u32,
    /// Set once the least number of yields is over.
    yielding_since: Option<Instant>,
    ticket: Option<Ticket>,
    /// What `pshm inspect` is told during a sleep.
    pub wait: Wait,
}

impl Idle {
    #[inline(always)]
    pub fn new(deadline: Deadline, wait: Wait) -> Self {
        Self { deadline, spins: 0, glances: 0, gap: 0, yields: 0, yielding_since: None, ticket: None, wait }
    }

    #[inline(always)]
    pub fn deadline(&self) -> Deadline {
        self.deadline
    }

    #[inline(always)]
    pub fn may_glance(&self) -> bool {
        self.glances != 0
    }

    /// Whether the next pause may be a sleep.
    #[inline(always)]
    pub fn is_drowsy(&self) -> bool {
        self.ticket.is_some()
    }

    /// Starts over after progress, with the same deadline.
    #[inline(always)]
    pub fn reset(&mut self) {
        (self.spins, self.glances, self.yields, self.ticket) = (0, 0, 0, None);
    }
}

impl Net {
    /// Repeats `attempt` until it gives something. `doom` says why it never will, once ranks have gone.
    #[inline(always)]
    pub fn wait<T>(
        &self,
        idle: &mut Idle,
        serve: &impl Serve,
        doom: impl Fn() -> Option<Error>,
        mut attempt: impl FnMut(&mut Idle) -> Result<Option<T>>,
    ) -> Result<T> {
        let mut failure = None;
        loop {
            if let Some(result) = attempt(idle)? {
                return Ok(result);
            }
            if idle.glances != 0 {
                self.glance_once(idle, serve).map_err(Boxed::unbox)?;
            } else {
                self.step(idle, serve, &doom, &mut failure)?;
            }
        }
    }

    /// A full step of a wait.
    #[inline(never)]
    fn step(
        &self,
        idle: &mut Idle,
        serve: &impl Serve,
        doom: &dyn Fn() -> Option<Error>,
        failure: &mut Option<Error>,
    ) -> Result<()> {
        // A failure counts only if one more attempt, made after it was seen, has failed too.
        if let Some(error) = failure {
            return Err(error.clone());
        }
        if self.segment().alarms() != 0 {
            *failure = doom();
        }
        match (&failure, idle.deadline.is_now()) {
            (None, true) => return self.segment().origin.check().and(Err(Error::WouldBlock)),
            (None, false) => self.serve_or_pause(idle, serve, None)?,
            (Some(_), true) => {}
            // The program's handler for departures may make the wait succeed after all.
            (Some(_), false) => _ = serve.serve().map_err(Boxed::unbox)?,
        }
        if failure.is_none() && idle.deadline.has_passed() {
            *failure = Some(Error::TimedOut);
        }
        Ok(())
    }

    /// The short step of a wait that spins. Whatever it overlooks, the next full step finds.
    #[inline(always)]
    pub fn glance_once(&self, idle: &mut Idle, serve: &impl Serve) -> Result<(), Boxed> {
        idle.glances -= 1;
        let handled = if let Some(inbox) = self.glance(Kind::Reply) {
            serve.serve_reply(inbox)
        } else if let Some(inbox) = self.glance(Kind::Request) {
            serve.serve_request(inbox)
        } else {
            pause(u32::from(idle.glances <= GLANCES / 2));
            return Ok(());
        };
        idle.glances = 0;
        if handled? != 0 {
            idle.spins = 0;
        }
        Ok(())
    }

    /// Waits for a send to find room.
    pub(super) fn wait_for_room<T>(
        &self,
        outbox: &Outbox,
        deadline: Deadline,
        serve: &impl Serve,
        mut attempt: impl FnMut() -> Result<Option<T>>,
    ) -> Result<T> {
        // Each attempt takes a line from the receiver, and so slows it down.
        let mut idle = Idle { gap: 16, ..Idle::new(deadline, Wait::new(Reason::Room, &[outbox.link.peer_rank])) };
        let mut reported = false;
        self.wait(
            &mut idle,
            serve,
            || None,
            |_| {
                let result = attempt()?;
                if result.is_none() {
                    self.doorbell().want_room();
                    if !std::mem::replace(&mut reported, true) {
                        outbox.link.control.sender.pushed_back.fetch_add(1, Relaxed);
                        tracing::debug!(to = outbox.link.peer_rank, "a send waits for room");
                    }
                }
                Ok(result)
            },
        )
    }

    #[inline(always)]
    pub fn serve_or_pause(&self, idle: &mut Idle, serve: &impl Serve, longest_sleep: Option<Duration>) -> Result<()> {
        if serve.serve().map_err(Boxed::unbox)? != 0 {
            idle.reset();
        } else if idle.spins < self.spins {
            self.spin(idle);
        } else {
            self.segment().origin.check()?;
            self.yield_or_sleep(idle, longest_sleep);
        }
        Ok(())
    }

    #[inline(always)]
    fn spin(&self, idle: &mut Idle) {
        // Taking many lines at once would slow the peer, which is still reading the last payload.
        let most = match idle.spins {
            _ if idle.gap != 0 => 0,
            0 => 2048,
            _ => 512,
        };
        let lines = local::take_expected(most);
        lines.clone().step_by(64).for_each(|line| prefetch_for_writing(line as *const u8));
        if idle.spins != 0 && !lines.is_empty() {
            idle.spins += 1;
            return;
        }
        match (idle.spins, local::streak()) {
            (_, 0..4) if idle.gap == 0 && idle.deadline.is_never() && self.size() <= 64 => idle.glances = GLANCES,
            (_, 0..4) => {}
            (0, streak) => let_sender_get_ahead(streak),
            _ => local::end_streak(),
        }
        pause(idle.gap);
        // A full step, or a pause, lasts for several glances.
        idle.spins += 2 + idle.glances + 2 * idle.gap;
    }

    #[inline(never)]
    fn yield_or_sleep(&self, idle: &mut Idle, longest_sleep: Option<Duration>) {
        local::end_streak();
        if idle.yields == LEAST_YIELDS {
            idle.yielding_since = Some(Instant::now());
        }
        if idle.yields <= LEAST_YIELDS || idle.yielding_since.is_some_and(|since| since.elapsed() < YIELD_TIME) {
            idle.yields += 1;
            return std::thread::yield_now();
        }
        if let Some(ticket) = idle.ticket.take() {
            let timeout = longest_sleep.or_else(|| idle.deadline.remaining());
            self.segment().members[self.rank()].show_during(idle.wait, || self.doorbell().sleep(ticket, timeout));
        } else {
            idle.ticket = Some(self.doorbell().prepare_to_sleep());
            self.fences.insist();
        }
    }

    #[inline(always)]
    pub fn is_crowded(&self) -> bool {
        self.spins == 0
    }

    pub(super) fn spins_for(crowded: bool) -> u32 {
        if crowded { 0 } else { SPINS }
    }
}

/// Polling the line that is being written slows a stream several times over. A round trip makes no
/// streak of received messages, and so is not delayed.
pub(super) fn let_sender_get_ahead(streak: u32) {
    pause((streak / 4).min(32));
}

#[inline(always)]
fn pause(times: u32) {
    for _ in 0..times {
        std::hint::spin_loop();
    }
}
