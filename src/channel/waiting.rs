//! A call that may have to wait: on its thread, or as a future.

use std::fmt;
use std::pin::Pin;
use std::sync::atomic::Ordering::Relaxed;
use std::task::{Context, Poll};

use super::format::{Listening, Want};
use super::member::Member;
use super::settings::Kind;
use super::stall::Tried;
use crate::os::cpu;
use crate::progress::watchers::Watch;
use crate::sync::backoff::{Backoff, SPIN_NANOS};
use crate::{Deadline, Error, Result};

/// A try of a wait that spins looks this many times at the word that is about to change, which takes about so long.
const LOOKS: u32 = 256;
const TRY_NANOS: u32 = 100;
/// A look for memory takes time for each record. With more than this many, it is not worth repeating before a wake-up.
const FEW_RECORDS: usize = 256;

/// A call on a channel that gives a `T`. Only [`Waiting`] has use for it.
#[allow(private_bounds, reason = "it is sealed")]
pub trait Attempt: Try<Self::Output> {
    /// What the call gives.
    type Output;
}

pub(super) trait Try<T> {
    fn try_once(&mut self, looks: u32) -> Tried<T>;
}

pub(super) struct Trying<T, F>(F, std::marker::PhantomData<fn() -> T>);

impl<T, F: FnMut(u32) -> Tried<T>> Try<T> for Trying<T, F> {
    #[inline(always)]
    fn try_once(&mut self, looks: u32) -> Tried<T> {
        self.0(looks)
    }
}

impl<T, F: FnMut(u32) -> Tried<T>> Attempt for Trying<T, F> {
    type Output = T;
}

/// A call that has done nothing yet. [Wait](Self::wait) for it, give it a [deadline](Self::wait_by), or await it.
///
/// As a future it needs no particular runtime. Dropping it loses no sample, so it can lose a `select!`.
#[must_use = "it does nothing until it is waited for or awaited"]
pub struct Waiting<'a, A> {
    member: &'a Member,
    attempt: A,
    watch: Option<Box<Watch>>,
}

impl Member {
    #[inline(always)]
    pub(super) fn waiting<T, F: FnMut(u32) -> Tried<T>>(&self, attempt: F) -> Waiting<'_, Trying<T, F>> {
        Waiting { member: self, attempt: Trying(attempt, std::marker::PhantomData), watch: None }
    }

    pub(super) fn wait_for_receivers(&self, count: usize) -> Waiting<'_, impl Attempt<Output = ()>> {
        self.waiting(move |_| {
            Error::at_most("the number of receivers", count, super::format::MAX_MEMBERS - 1)?;
            if self.receivers()? >= count { Ok(()) } else { Err(Want::Receivers.into()) }
        })
    }

    #[cold]
    fn time_out(&self, want: Want) -> Error {
        let (board, receivers) = (&self.board, self.board.listeners(Listening::Yes).count());
        let plural = if receivers == 1 { "" } else { "s" };
        let what = match want {
            Want::Sample if board.settings.kind == Kind::Service => "a call".into(),
            Want::Sample => "a sample".into(),
            Want::Room if self.order.as_ref().is_some_and(|order| order.unpublished() != 0) => {
                "the work on its streams, or for room in its backlog".into()
            }
            Want::Room => match board.listeners(Listening::Yes).min_by_key(|place| place.cursor.load(Relaxed)) {
                None => "room in its backlog, and it has no receiver".into(),
                Some(place) if board.settings.kind == Kind::Topic => {
                    format!("process {}, its slowest subscriber", place.pid.load(Relaxed))
                }
                Some(_) => "a receiver to take a sample from its full backlog".into(),
            },
            Want::Memory => "memory, which its queued and held samples take".into(),
            Want::Receivers => format!("more than its {receivers} receiver{plural}"),
            Want::Answer => format!("an answer; it has {receivers} server{plural}"),
            Want::Client => "a client to take its earlier answers".to_owned(),
        };
        Error::timed_out(format_args!(
            "a member of the {} {:?} waited for {what}",
            board.settings.kind.name(),
            board.name
        ))
    }
}

impl<A: Attempt> Waiting<'_, A> {
    /// Waits for as long as it takes.
    #[inline(always)]
    pub fn wait(self) -> Result<A::Output> {
        self.wait_by(Deadline::NEVER)
    }

    /// Waits until the deadline. [`Deadline::NOW`] only tries, and fails with [`WouldBlock`](Error::WouldBlock).
    #[inline(always)]
    pub fn wait_by(mut self, deadline: impl Into<Deadline>) -> Result<A::Output> {
        let (mut deadline, mut backoff) = (deadline.into(), Backoff::default());
        // What it has prepared to sleep for.
        let mut prepared = None;
        self.member.board.origin.check()?;
        loop {
            let spins = backoff.may_spin() && !deadline.is_now();
            let want = match self.attempt.try_once(if spins { LOOKS } else { 0 }) {
                Ok(output) => {
                    self.member.note_wait(None);
                    return Ok(output);
                }
                Err(stall) => stall.want()?,
            };
            if spins && want != Want::Memory {
                // Senders have no one word to look at. Each look takes a line from a receiver, so they pause instead.
                if !matches!(want, Want::Sample | Want::Answer) {
                    cpu::pause(TRY_NANOS);
                }
                backoff.count_spin(TRY_NANOS);
            } else {
                stall(self.member, want, &mut deadline, &mut backoff, &mut prepared)?;
            }
        }
    }
}

/// Yields, prepares to sleep, or sleeps.
#[inline(never)]
fn stall(
    member: &Member,
    want: Want,
    deadline: &mut Deadline,
    backoff: &mut Backoff,
    prepared: &mut Option<(Want, Option<crate::sync::event::Ticket>)>,
) -> Result<()> {
    member.note_wait(Some(want));
    if deadline.is_now() {
        return Err(Error::WouldBlock);
    }
    if deadline.has_passed() {
        member.note_wait(None);
        return Err(member.time_out(want));
    }
    backoff.count_spin(if backoff.is_fresh() { SPIN_NANOS } else { 0 });
    let may_yield = want != Want::Memory || member.board.arena(member.pool()).records_used() <= FEW_RECORDS;
    let event = member.event(want);
    match *prepared {
        None if may_yield && backoff.try_yield(0) => {}
        Some((before, Some(ticket))) if before == want => {
            member.board.check_sees_deaths()?;
            event.sleep(ticket, deadline.remaining());
            // It looks before it prepares again, or the next notifier would make a system call for nobody.
            *prepared = Some((want, None));
        }
        _ => *prepared = Some((want, Some(event.prepare_to_sleep()))),
    }
    Ok(())
}

/// While a task awaits it, one of a few threads of the process sleeps in its place.
impl<A: Attempt> Future for Waiting<'_, A> {
    type Output = Result<A::Output>;

    fn poll(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<Self::Output> {
        let (member, mut prepared) = (self.member, None);
        member.board.origin.check()?;
        let mut watch = self.watch.take();
        loop {
            let want = match self.attempt.try_once(0) {
                Ok(output) => {
                    member.note_wait(None);
                    return Poll::Ready(Ok(output));
                }
                Err(stall) => stall.want()?,
            };
            match prepared {
                Some((before, sleep)) if before == want => {
                    member.board.check_sees_deaths()?;
                    // A task that awaits many calls polls them all at each wake-up.
                    watch.take_if(|watch| !watch.is_for(&sleep, context.waker()));
                    self.watch = match watch {
                        None => Some(member.watchers.watch(sleep, context.waker().clone())?.into()),
                        kept => kept,
                    };
                    return Poll::Pending;
                }
                _ => prepared = Some((want, member.prepare_to_sleep(want))),
            }
        }
    }
}

impl<A> Unpin for Waiting<'_, A> {}

impl<A> fmt::Debug for Waiting<'_, A> {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.member.describe("Waiting", formatter)
    }
}
