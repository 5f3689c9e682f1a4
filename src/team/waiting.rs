//! Blocking collectives: waits on their steps.

use std::cell::Cell;
use std::time::Duration;

use super::board::Board;
use super::call::Call;
use super::guard::TeamGuard;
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
    let in_team = InTeam { serve, board: team.board(), completion: Cell::new(None) };
    Wait::new(deadline, WaitNote::new(Reason::Collective, &[]))
        .until(
            &in_team,
            || team.why_stuck(awaited.get().0, awaited.get().1),
            #[inline(always)]
            |wait| loop {
                let result = step(guard)?;
                awaited.set(guard.awaited());
                if !matches!(result, Step::Stalled) || !wait.is_drowsy() {
                    expecting = None;
                    return Ok(result);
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
        )
        .map_err(|error| guard.explain(error))
}

/// Serves as usual, and sleeps where the team's last poster finds it.
struct InTeam<'a, S> {
    serve: &'a S,
    board: &'a Board,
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

    fn sleep(&self, ticket: Ticket, timeout: Option<Duration>) {
        self.board.sleep(ticket, self.completion.take(), timeout);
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
        return Err(Error::Misuse("a broadcast or an exchange cannot be tried; give it time to wait"));
    }
    guard.check_may_start()?;
    let mut underway = Underway { cause: Some(Error::Abandoned { rank: guard.rank() }), guard };
    let result = wait(underway.guard, serve, deadline, step);
    match &result {
        Ok(()) | Err(Error::Mismatch(_)) => {
            underway.guard.finish(true);
            underway.cause = None;
        }
        Err(cause @ (Error::Died { .. } | Error::Left { .. } | Error::Abandoned { .. })) => {
            underway.cause = Some(cause.clone())
        }
        Err(_) => {}
    }
    result
}

/// Posts a call with bad arguments, so that its rank does not fall one collective behind, and fails with `error`.
#[cold]
pub fn refuse(guard: &mut TeamGuard<'_>, serve: &impl Serve, deadline: Deadline, error: Error) -> Result<()> {
    let post = |guard: &mut TeamGuard<'_>| Ok(guard.has_free_slots().then(|| guard.post(Call::refused())).into());
    wait_to_the_end(guard, serve, deadline, post).and(Err(error))
}

struct Underway<'g, 'a> {
    guard: &'g mut TeamGuard<'a>,
    /// Why the collectives end, if this is dropped now.
    cause: Option<Error>,
}

impl Drop for Underway<'_, '_> {
    #[inline(always)]
    fn drop(&mut self) {
        if let Some(cause) = self.cause.take() {
            self.guard.give_up(cause);
        }
    }
}
