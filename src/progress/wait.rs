//! Waiting: spin, yield, then sleep, serving handlers throughout.

use std::time::Duration;

use super::Step;
use crate::error::Boxed;
use crate::os::cpu::pause;
use crate::ring::pace;
use crate::ring::port::Port;
use crate::segment::waits::{Reason, WaitNote};
use crate::sync::backoff::Backoff;
use crate::sync::event::Ticket;
use crate::{Deadline, Error, Result};

/// Between two full polls of a wait that spins, this many look only at the rings.
const QUICK_POLLS: u32 = 64;
/// About what each kind of poll takes when it finds nothing.
const QUICK_POLL_NANOS: u32 = 8;
const FULL_POLL_NANOS: u32 = 24;
/// A loop that reads only one word sees a message sooner, and has all ready for it. This many looks take about 40 ns,
/// by which they delay any other news.
const LOOKS: u32 = 128;
const LOOKS_PER_QUICK_POLL: u32 = 32;
/// Each look for room takes a line from the receiver, and so slows it down.
const ROOM_GAP_NANOS: u32 = 400;
/// A sender that slept at once on a full queue would be woken for each message that leaves it. This lets room gather.
const NAP: Duration = Duration::from_micros(50);
/// The most bytes that a wait takes ahead at its start, and after each later poll. More at once would slow the peer,
/// which is still reading the last payload.
const FIRST_FETCH: usize = 2048;
const LATER_FETCH: usize = 512;

/// The work that a waiting thread does for others.
pub trait Serve {
    fn port(&self) -> &Port;
    /// Runs a batch of handlers from each ring, and whatever else is due. Returns how many.
    fn serve(&self) -> Result<usize, Boxed>;
    /// Runs the handlers of one ring, as a rule only its first message's. `None` if it sees none; `serve` misses none.
    ///
    /// If no ring has a message, it takes `looks` more at the one that had the last.
    fn quick_poll(&self, looks: u32) -> Option<Result<usize, Boxed>>;
    /// Whether anything has happened that may keep a wait from ever ending.
    #[inline(always)]
    fn is_alarmed(&self) -> bool {
        self.port().seat().segment().alarms() != 0
    }
    /// Sleeps on the rank's doorbell.
    fn sleep(&self, ticket: Ticket, timeout: Option<Duration>) {
        self.port().seat().doorbell().bell.sleep(ticket, timeout);
    }
}

/// One call's way towards sleep since it last had work.
pub struct Wait {
    deadline: Deadline,
    backoff: Backoff,
    /// Those that are left until the next full poll.
    quick_polls: u32,
    ticket: Option<Ticket>,
    /// What `pshm inspect` is told during a sleep.
    note: WaitNote,
}

impl Wait {
    #[inline(always)]
    pub fn new(deadline: Deadline, note: WaitNote) -> Self {
        Self { deadline, backoff: Backoff::default(), quick_polls: 0, ticket: None, note }
    }

    #[inline(always)]
    pub fn set_note(&mut self, note: WaitNote) {
        self.note = note;
    }

    /// For a wait that goes on from this one.
    #[inline(always)]
    pub fn deadline(&self) -> Deadline {
        self.deadline
    }

    /// How many times a step should look at the word that it expects to change.
    #[inline(always)]
    pub fn looks(&self) -> u32 {
        if self.may_poll_quickly() { LOOKS } else { 0 }
    }

    /// Whether the next pause may be a sleep.
    #[inline(always)]
    pub fn is_drowsy(&self) -> bool {
        self.ticket.is_some()
    }

    /// Repeats `step` until it is done. `why_stuck` says why it never will be, once ranks have gone.
    #[inline(always)]
    pub fn until<T>(
        &mut self,
        serve: &impl Serve,
        why_stuck: impl Fn() -> Option<Error>,
        mut step: impl FnMut(&mut Self) -> Result<Step<T>>,
    ) -> Result<T> {
        let mut failure = None;
        loop {
            match step(self)? {
                Step::Done(result) => return Ok(result),
                Step::Moved => self.start_over(),
                Step::Stalled => {}
            }
            if self.may_poll_quickly() {
                self.poll_quickly(serve).map_err(Boxed::unbox)?;
            } else {
                self.check_and_poll(serve, &why_stuck, &mut failure)?;
            }
        }
    }

    #[inline(always)]
    pub fn may_poll_quickly(&self) -> bool {
        self.quick_polls != 0
    }

    #[inline(always)]
    pub fn poll_quickly(&mut self, serve: &impl Serve) -> Result<(), Boxed> {
        // A receive takes its looks in its own step.
        let looks = if self.note.is_for(Reason::Condition) { self.looks() } else { 0 };
        let has_looked = looks != 0 || self.note.is_for(Reason::Message);
        self.quick_polls =
            self.quick_polls.saturating_sub(if has_looked { 1 + LOOKS / LOOKS_PER_QUICK_POLL } else { 1 });
        if let Some(handled) = serve.quick_poll(looks) {
            self.quick_polls = 0;
            if handled? != 0 {
                self.backoff = Backoff::default();
            }
        }
        Ok(())
    }

    #[inline(never)]
    fn check_and_poll(
        &mut self,
        serve: &impl Serve,
        why_stuck: &dyn Fn() -> Option<Error>,
        failure: &mut Option<Error>,
    ) -> Result<()> {
        // A failure counts only if one more step, made after it was seen, has not finished.
        if let Some(error) = failure {
            return Err(error.clone().after(self.note));
        }
        serve.port().seat().segment().origin.check()?;
        if serve.is_alarmed() {
            *failure = why_stuck();
        }
        match (&failure, self.deadline.is_now()) {
            (None, true) => return Err(Error::WouldBlock),
            (None, false) => self.poll_or_pause(serve, None)?,
            (Some(_), true) => {}
            // The program's handler for departures may make the wait succeed after all.
            (Some(_), false) => _ = serve.serve().map_err(Boxed::unbox)?,
        }
        if failure.is_none() && self.deadline.has_passed() {
            (*failure, self.quick_polls) = (Some(Error::TimedOut), 0);
        }
        Ok(())
    }

    /// A full poll, and a pause if it finds nothing.
    #[inline(always)]
    pub fn poll_or_pause(&mut self, serve: &impl Serve, longest_sleep: Option<Duration>) -> Result<()> {
        if serve.serve().map_err(Boxed::unbox)? != 0 {
            self.start_over();
        } else if !serve.port().is_crowded() && self.backoff.may_spin() {
            self.spin();
        } else {
            self.yield_or_sleep(serve, longest_sleep)?;
        }
        Ok(())
    }

    /// After progress. The deadline stays.
    #[inline(always)]
    fn start_over(&mut self) {
        (self.backoff, self.quick_polls, self.ticket) = (Backoff::default(), 0, None);
    }

    #[inline(always)]
    fn spin(&mut self) {
        let is_first = self.backoff.is_fresh();
        self.backoff.count_spin(FULL_POLL_NANOS);
        if self.note.is_for(Reason::Room) {
            pause(ROOM_GAP_NANOS);
            self.backoff.count_spin(ROOM_GAP_NANOS);
        } else if pace::is_in_stream() {
            // If the sender has not got ahead after one pause, the stream is over.
            if is_first { pace::let_sender_get_ahead() } else { pace::end_streak() }
        } else if !pace::fetch_expected(if is_first { FIRST_FETCH } else { LATER_FETCH }) {
            self.quick_polls = QUICK_POLLS;
            self.backoff.count_spin(QUICK_POLLS * QUICK_POLL_NANOS);
        }
    }

    #[inline(never)]
    fn yield_or_sleep(&mut self, serve: &impl Serve, longest_sleep: Option<Duration>) -> Result<()> {
        let (port, seat) = (serve.port(), serve.port().seat());
        pace::end_streak();
        if let Some(ticket) = self.ticket.take() {
            let timeout = longest_sleep.or_else(|| self.deadline.remaining());
            seat.segment().members[seat.rank()].show_during(self.note, || serve.sleep(ticket, timeout));
            return Ok(());
        }
        let naps = self.note.is_for(Reason::Room) && self.backoff.skips_yields();
        match self.backoff.try_yield(port.ranks_per_cpu() - 1) {
            true => {}
            false if naps => std::thread::sleep(NAP),
            false => self.ticket = Some(seat.prepare_to_sleep()),
        }
        Ok(())
    }
}
