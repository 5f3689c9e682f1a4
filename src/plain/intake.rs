//! The long messages that are on their way into the heap, and whether another may start.
//!
//! Large ones come one after another, so that memory follows what the program is about to get. One whose sender has
//! stalled holds up the others only briefly. Together they never take more than the receive limit.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use crate::os::mutex::Mutex;

/// Beside the largest, messages of up to this many bytes together come side by side.
const SIDE_BY_SIDE: usize = 64 << 20;
/// One that has not moved for this long is passed.
const STALLED: Duration = Duration::from_millis(50);
/// After this long it also loses its room, if another needs that, and later starts over.
const ABANDONED: Duration = Duration::from_millis(500);

pub struct Intake {
    limit: usize,
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    /// By sender: the message's length, and when it last moved.
    underway: BTreeMap<usize, (usize, Instant)>,
    /// The first that was refused: its sender, its length and when it last asked. Later ones leave room for it.
    next: Option<(usize, usize, Instant)>,
    /// Since a message last ended. Each makes the next wait longer, so that a slow receiver gets somewhere too.
    evictions: u32,
}

pub enum Verdict {
    Start,
    /// Ask again soon.
    Wait,
    /// The message of this sender must make room first.
    Evict(usize),
}

impl Intake {
    pub fn new(limit: usize) -> Self {
        Self { limit, state: Mutex::default() }
    }

    /// `len` is within the limit.
    pub fn ask(&self, source: usize, len: usize) -> Verdict {
        let State { underway, next, evictions } = &mut *self.state.lock();
        let ahead = next.filter(|&(other, _, asked)| other != source && asked.elapsed() < STALLED);
        let lengths = || underway.values().map(|&(len, _)| len).chain(ahead.map(|(_, len, _)| len)).chain([len]);
        let (total, largest) = (lengths().fold(0, usize::saturating_add), lengths().fold(0, usize::max));
        let idle_for = |time: Duration| underway.iter().filter(move |(_, (_, moved))| moved.elapsed() >= time);
        let verdict = if total > self.limit {
            let stalled = idle_for(ABANDONED * (1 + *evictions)).next().filter(|_| ahead.is_none());
            stalled.map_or(Verdict::Wait, |(&source, _)| Verdict::Evict(source))
        } else if total - largest > SIDE_BY_SIDE && (ahead.is_some() || idle_for(STALLED).count() < underway.len()) {
            Verdict::Wait
        } else {
            Verdict::Start
        };
        let starts = matches!(verdict, Verdict::Start);
        underway.extend(starts.then(|| (source, (len, Instant::now()))));
        *next = ahead.or((!starts).then(|| (source, len, Instant::now())));
        verdict
    }

    pub fn note_progress(&self, source: usize) {
        self.state.lock().underway.entry(source).and_modify(|(_, moved)| *moved = Instant::now());
    }

    pub fn end(&self, source: usize, is_evicted: bool) {
        let mut state = self.state.lock();
        if state.underway.remove(&source).is_some() {
            state.evictions = if is_evicted { state.evictions.saturating_add(1).min(1000) } else { 0 };
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const MIB: usize = 1 << 20;

    #[test]
    fn small_messages_pass_a_large_one_and_large_ones_take_turns() {
        let intake = Intake::new(1 << 30);
        assert!(matches!(intake.ask(0, 100 * MIB), Verdict::Start));
        assert!(matches!(intake.ask(1, MIB), Verdict::Start));
        // However slowly this test runs, the first has just moved.
        intake.state.lock().underway.insert(0, (100 * MIB, Instant::now() + Duration::from_secs(1000)));
        assert!(matches!(intake.ask(2, 100 * MIB), Verdict::Wait));
        intake.end(0, false);
        assert!(matches!(intake.ask(2, 100 * MIB), Verdict::Start));
    }
}
