//! The common start.
//!
//! A barrier would need its size before anybody waits, and would keep it after a failed run. Here each waiter holds a
//! seat's mutex, so a waiting seat that can be locked is one whose task has gone.

use std::time::{Duration, Instant};

use pshm::store::{LockError, LockResult, MutexGuard, Mutexes};
use pshm::{Deadline, Store};

use super::clock;
use super::error::{Error, Result, blame};
use super::options::{MOST_TASKS, Options};
use super::stop::Stop;

/// Lets every task wake before the first release.
const LEAD: Duration = Duration::from_millis(100);
const CHECK_STOP_EVERY: Duration = Duration::from_millis(100);

/// For each seat, its state and its task's `-m` or 0. A state is one of those below, or else the time of the start.
type Roll = [[u64; 2]; MOST_TASKS];
const WAITING: u64 = 1;
const CALLED_OFF: u64 = 2;

/// Returns the first release of all tasks, or nothing if it was asked to stop.
pub fn wait_for_all(store: &Store, options: &Options, stop: &Stop) -> Result<Option<Instant>> {
    let shared_roll = store.mutex::<Roll>("gpuspin roll", || [[0; 2]; MOST_TASKS])?;
    let seats = store.mutexes("gpuspin seats", MOST_TASKS, |_| ())?;
    let changed = store.condvar("gpuspin roll changed")?;
    let give_up = Instant::now() + options.start_timeout;

    let mut roll = despite_death(shared_roll.lock())?;
    settle(&mut roll, &seats);
    let ours = options.tasks.map(|tasks| tasks as u64);
    if let Some((ours, theirs)) = ours.zip(expected(&roll)).filter(|(ours, theirs)| ours != theirs) {
        return Err(Error::Usage(format!(
            "-m is {ours} here but {theirs} in a waiting task; give the same, or omit it"
        )));
    }
    let all: Vec<_> = (0..MOST_TASKS).filter_map(|index| seats.get(index)).collect();
    let take = |index: usize| Some((index, despite_death(all[index].lock_by(Deadline::NOW)).ok()?));
    let (index, _seat) = (0..MOST_TASKS).find_map(take).ok_or_else(|| blame("-w")("too many tasks are waiting"))?;
    roll[index] = [WAITING, ours.unwrap_or(0)];
    settle(&mut roll, &seats);
    changed.notify()?;

    loop {
        match roll[index][0] {
            WAITING if stop.is_asked() => return Ok(None),
            WAITING if Instant::now() >= give_up => return Err(timed_out(&roll)),
            WAITING => {}
            CALLED_OFF => return Err(blame("-w")("a waiting task ended before the start; start all of them again")),
            start => return Ok(Some(clock::from_nanos(start))),
        }
        let woken = changed.wait_until_by(roll, CHECK_STOP_EVERY, |roll| {
            settle(roll, &seats);
            roll[index][0] != WAITING
        });
        roll = match despite_death(woken) {
            Err(pshm::Error::TimedOut) => despite_death(shared_roll.lock()),
            other => other,
        }?;
    }
}

/// Ends the wait of all, if one has gone or enough have come.
fn settle(roll: &mut Roll, seats: &Mutexes<()>) {
    let waiting: Vec<_> = (0..MOST_TASKS).filter(|&index| roll[index][0] == WAITING).collect();
    let has_gone =
        |&index: &usize| seats.get(index).is_some_and(|seat| despite_death(seat.lock_by(Deadline::NOW)).is_ok());
    let state = if waiting.iter().any(has_gone) {
        CALLED_OFF
    } else if expected(roll).is_some_and(|tasks| waiting.len() as u64 >= tasks) {
        clock::to_nanos(Instant::now() + LEAD)
    } else {
        return;
    };
    waiting.into_iter().for_each(|index| roll[index][0] = state);
}

fn expected(roll: &Roll) -> Option<u64> {
    roll.iter().find_map(|&[state, tasks]| (state == WAITING && tasks != 0).then_some(tasks))
}

fn timed_out(roll: &Roll) -> Error {
    let waiting = roll.iter().filter(|[state, _]| *state == WAITING).count();
    blame("-w")(match expected(roll) {
        Some(tasks) => format!("only {waiting} of {tasks} tasks came; start them all, or raise --start-timeout"),
        None => "no waiting task gave the number of tasks; give -m to one of them".into(),
    })
}

/// For mutexes whose values are whole after every store, so that a holder's death harms nothing.
pub fn despite_death<T>(locked: LockResult<'_, T>) -> pshm::Result<MutexGuard<'_, T>> {
    match locked {
        Err(LockError::OwnerDied(mut guard)) => {
            guard.mark_repaired();
            Ok(guard)
        }
        other => Ok(other?),
    }
}
