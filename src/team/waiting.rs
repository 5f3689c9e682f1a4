//! Blocking collectives: waits on their steps.

use std::cell::Cell;
use std::time::Duration;

use super::guard::TeamGuard;
use super::shared::SharedTeam;
use crate::error::Boxed;
use crate::progress::Step;
use crate::progress::wait::{Serve, Wait};
use crate::ring::port::Port;
use crate::segment::waits::{Reason, WaitNote};
use crate::sync::event::Ticket;
use crate::{Deadline, Error, Result};

/// Repeats `step` until it is done.
#[inline(always)]
pub fn wait<T>(
    guard: &mut TeamGuard<'_>,
    serve: &impl Serve,
    deadline: Deadline,
    mut step: impl FnMut(&mut TeamGuard<'_>) -> Result<Step<T>>,
) -> Result<T> {
    let (team, awaited, mut expecting) = (guard.team(), Cell::new(guard.awaited()), None);
    let in_team = InTeam { serve, team, completion: Cell::new(None) };
    // A rank that is blamed for having gone may have done its part first. The next step then gets further.
    let (blamed, has_moved) = (Cell::new(None), Cell::new(false));
    let why_stuck = || team.why_stuck(awaited.get().0, awaited.get().1).inspect(|_| blamed.set(Some(awaited.get())));
    let mut wait = Wait::new(deadline, WaitNote::new(Reason::Collective, &[]));
    loop {
        let result = wait.until(
            &in_team,
            why_stuck,
            #[inline(always)]
            |wait| loop {
                let result = step(guard)?;
                awaited.set(guard.awaited());
                has_moved.set(matches!(result, Step::Moved));
                if !matches!(result, Step::Stalled) || !wait.is_drowsy() {
                    expecting = None;
                    return Ok(result);
                }
                if !team.is_world() {
                    wait.set_note(WaitNote::new(Reason::Collective, &guard.awaited_ranks()));
                }
                if matches!(expecting, Some((expected, _)) if expected == awaited.get().1) {
                    return Ok(result);
                }
                // The step after asking for a wake-up is the last look before the sleep.
                drop(expecting.take());
                let (request, completion) = team.board().expect(awaited.get().1);
                expecting = Some((awaited.get().1, request));
                in_team.completion.set(completion);
            },
        );
        match result {
            Ok(done) => return Ok(done),
            Err(Error::Left { .. } | Error::Abandoned { .. })
                if blamed.take().is_some_and(|blamed| has_moved.get() || blamed != awaited.get()) => {}
            Err(error) => return Err(guard.explain(error)),
        }
    }
}

/// Serves as usual, and sleeps where the team's last poster finds it.
struct InTeam<'a, S> {
    serve: &'a S,
    team: &'a SharedTeam,
    completion: Cell<Option<Ticket>>,
}

impl<S: Serve> Serve for InTeam<'_, S> {
    #[inline(always)]
    fn port(&self) -> &Port {
        self.serve.port()
    }

    #[inline(always)]
    fn serve(&self) -> Result<usize, Boxed> {
        self.serve.serve()
    }

    #[inline(always)]
    fn quick_poll(&self, looks: u32) -> Option<Result<usize, Boxed>> {
        self.serve.quick_poll(looks)
    }

    #[inline(always)]
    fn is_alarmed(&self) -> bool {
        self.team.is_alarmed()
    }

    fn sleep(&self, ticket: Ticket, timeout: Option<Duration>) {
        self.team.board().sleep(ticket, self.completion.take(), timeout);
    }
}

/// As `wait`, for a collective that moves data between the caller's buffers. Those go with the call, so unless it runs
/// to its end, a handler's panic included, the team's collectives are over.
#[inline(always)]
pub fn wait_to_the_end(
    guard: &mut TeamGuard<'_>,
    serve: &impl Serve,
    deadline: Deadline,
    step: impl FnMut(&mut TeamGuard<'_>) -> Result<Step<()>>,
) -> Result<()> {
    if deadline.is_now() {
        return Err(Error::Misuse("a collective that moves data cannot be tried; give it time to wait, or start it"));
    }
    guard.check_may_start()?;
    let underway = Underway::new(guard);
    let result = wait(underway.guard, serve, deadline, step);
    underway.end(&result);
    result
}

/// Ends the team's collectives if it is dropped, as by a panic.
pub struct Underway<'g, 'a> {
    pub guard: &'g mut TeamGuard<'a>,
}

impl<'g, 'a> Underway<'g, 'a> {
    #[inline(always)]
    pub fn new(guard: &'g mut TeamGuard<'a>) -> Self {
        Self { guard }
    }

    #[inline(always)]
    pub fn end(self, result: &Result<()>) {
        match result {
            Ok(()) | Err(Error::Mismatch(_)) => self.guard.finish(true),
            Err(
                cause @ (Error::Died { .. } | Error::Left { .. } | Error::Abandoned { .. } | Error::Revoked { .. }),
            ) => {
                self.guard.give_up(cause.clone());
            }
            Err(_) => return,
        }
        self.pause();
    }

    /// For a collective that will be stepped again.
    #[inline(always)]
    pub fn pause(self) {
        std::mem::forget(self);
    }
}

impl Drop for Underway<'_, '_> {
    #[cold]
    fn drop(&mut self) {
        let rank = self.guard.team().job_rank();
        self.guard.give_up(Error::Abandoned { rank });
    }
}
