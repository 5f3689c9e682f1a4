//! The collectives that have been started on a team. Any thread that polls steps the first.

use std::collections::VecDeque;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use super::board::Awaited;
use super::guard::TeamGuard;
use super::waiting::Underway;
use crate::progress::in_handler::{InHandler, in_handler};
use crate::progress::{Buffers, OperationId, Step};
use crate::segment::seat::Seat;
use crate::sync::biased::Lock;
use crate::{Error, Result};

type Stepper = Box<dyn FnMut(&mut TeamGuard<'_>, &mut Buffers) -> Result<Step<()>> + Send>;

pub struct Started {
    pub id: OperationId,
    pub buffers: Buffers,
    pub step: Stepper,
    /// Why it stands in for a call with bad arguments.
    pub refusal: Option<Error>,
}

pub struct Backlog {
    has_any: AtomicBool,
    state: Lock<State>,
}

#[derive(Default)]
struct State {
    queue: VecDeque<Started>,
    /// Whether the first has had a step.
    has_begun: bool,
    /// Any thread may go to sleep at any time, so the request for a wake-up stands while the first is stalled.
    expected: Option<Awaited>,
}

impl Backlog {
    pub fn new(seat: &Seat) -> Self {
        Self { has_any: false.into(), state: seat.new_lock(State::default()) }
    }

    #[inline(always)]
    pub fn has_any(&self) -> bool {
        self.has_any.load(Relaxed)
    }

    /// An operator runs under the lock, and must not start a collective on its own team.
    pub fn is_held_by_this_thread(&self) -> bool {
        self.state.is_held_by_this_thread()
    }

    pub fn push(&self, started: Started) {
        let mut state = self.state.lock();
        state.queue.push_back(started);
        self.has_any.store(true, Relaxed);
    }

    /// Steps a collective that nothing comes before, and again up to `looks` times while it is stalled. Returns its result
    /// if it has ended. Otherwise the caller pushes it next.
    #[inline(always)]
    pub fn try_at_once<'a>(
        &self,
        enter: impl FnOnce() -> Option<TeamGuard<'a>>,
        mut looks: u32,
        mut step: impl FnMut(&mut TeamGuard<'_>) -> Result<Step<()>>,
    ) -> Option<Result<()>> {
        let mut state = self.state.try_lock().filter(|state| state.queue.is_empty())?;
        let mut guard = enter()?;
        let _in_handler = (!in_handler()).then(InHandler::enter);
        let stepped = state.take_steps(
            &mut guard,
            #[inline(always)]
            |_, guard| loop {
                match step(guard)? {
                    Step::Stalled if looks != 0 => looks -= 1,
                    step => return Ok(step),
                }
            },
        );
        state.has_begun = matches!(stepped, Ok(Step::Moved | Step::Stalled));
        (!state.has_begun).then(|| stepped.map(drop))
    }

    /// Makes an attempt while no thread is stepping.
    #[cold]
    pub fn between_steps<T>(&self, attempt: impl FnOnce() -> Option<T>) -> Option<T> {
        let _state = self.state.lock_unless(|| self.is_held_by_this_thread())?;
        attempt()
    }

    /// The ranks of the job that the first waits for.
    pub fn awaited_ranks<'a>(&self, enter: impl FnOnce() -> Option<TeamGuard<'a>>) -> Option<Vec<usize>> {
        let state = self.state.try_lock()?;
        let mut guard = enter()?;
        guard.await_again(state.expected?);
        Some(guard.awaited_ranks())
    }

    /// Steps them in order until one is unfinished. Returns whether any moved.
    pub fn advance<'a>(
        &self,
        enter: impl FnOnce() -> Option<TeamGuard<'a>>,
        mut end: impl FnMut(OperationId, Result<()>, Buffers),
    ) -> bool {
        let Some(mut state) = self.state.try_lock().filter(|state| !state.queue.is_empty()) else { return false };
        let Some(mut guard) = enter() else { return false };
        let _in_handler = (!in_handler()).then(InHandler::enter);
        let mut has_moved = false;
        loop {
            let result = match state.step_first(&mut guard) {
                Ok(Step::Stalled) => return has_moved,
                Ok(Step::Moved) => return true,
                ended => ended.map(drop),
            };
            state.expect(&guard, None);
            let Some(Started { id, buffers, refusal, .. }) = state.queue.pop_front() else { return has_moved };
            (state.has_begun, has_moved) = (false, true);
            self.has_any.store(!state.queue.is_empty(), Relaxed);
            end(id, result.and(refusal.map_or(Ok(()), Err)), buffers);
        }
    }
}

impl State {
    fn step_first(&mut self, guard: &mut TeamGuard<'_>) -> Result<Step<()>> {
        if self.queue.is_empty() {
            return Ok(Step::Done(()));
        }
        self.take_steps(guard, Self::step_until_stalled)
    }

    #[inline(always)]
    fn take_steps(
        &mut self,
        guard: &mut TeamGuard<'_>,
        steps: impl FnOnce(&mut Self, &mut TeamGuard<'_>) -> Result<Step<()>>,
    ) -> Result<Step<()>> {
        if self.has_begun { guard.check_has_not_given_up() } else { guard.check_may_start() }?;
        self.has_begun = true;
        let underway = Underway::new(guard);
        let step = steps(self, underway.guard).map_err(|error| underway.guard.explain(error));
        match &step {
            Ok(Step::Moved | Step::Stalled) => underway.pause(),
            Ok(Step::Done(())) => underway.end(&Ok(())),
            Err(error) => underway.end(&Err(error.clone())),
        }
        step
    }

    fn step_until_stalled(&mut self, guard: &mut TeamGuard<'_>) -> Result<Step<()>> {
        let (mut failure, mut last_stall) = (None, None);
        loop {
            let Started { buffers, step, .. } = &mut self.queue[0];
            let step = step(guard, buffers)?;
            let (team, (number, awaited)) = (guard.team(), guard.awaited());
            if !matches!(step, Step::Stalled) {
                return Ok(step);
            }
            // As in a blocking wait, a failure counts only after one more step that gets no further. A request for a
            // wake-up needs one more too.
            if last_stall.replace((number, awaited)) == last_stall {
                failure.map_or(Ok(()), Err)?;
            }
            failure = team.is_alarmed().then(|| team.why_stuck(number, awaited)).flatten();
            if failure.is_none() && self.expected == Some(awaited) {
                return Ok(step);
            }
            self.expect(guard, Some(awaited));
        }
    }

    fn expect(&mut self, guard: &TeamGuard<'_>, awaited: Option<Awaited>) {
        if std::mem::replace(&mut self.expected, awaited).is_some() {
            guard.team().board().stop_expecting();
        }
        awaited.inspect(|&awaited| guard.team().board().expect_at_doorbell(awaited));
    }
}
