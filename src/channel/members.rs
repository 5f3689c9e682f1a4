//! Taking and leaving places, and noticing deaths.
//!
//! A member holds a lock on its place's byte of the file, which goes only after its process's last thread. Whoever finds a
//! place taken but unlocked ends its token. Nobody is told of that by the kernel, so members take turns at looking.

use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::{AcqRel, Acquire, Relaxed, Release};
use std::time::{Duration, Instant};

use super::board::{Board, SAMPLES};
use super::format::{Listening, MAX_MEMBERS, Place, Role};
use super::record::{TOKEN_BITS, Token};
use super::settings::Plan;
use crate::os::named::Access;
use crate::os::{exits, monotonic_nanos};
use crate::sync::event::Fenced;
use crate::{Error, Result};

/// A sweep takes a few microseconds for each member. With this long a gap for each, all of them take under 1% of a core.
const SWEEP_GAP_PER_MEMBER: Duration = Duration::from_millis(1);
const LEAST_SWEEP_GAP: Duration = Duration::from_millis(10);
/// Keepers sweep about once a second.
const LONGEST_SWEEP_GAP: Duration = Duration::from_secs(3);

/// Nobody knows how long a killed process's kernels go on. Where its end cannot be seen, they get this long.
const UNSEEN_WRITER_TIME: Duration = Duration::from_secs(5);
/// Its id may have gone to another process, or it may have called `exec`.
const LONGEST_WRITER_TIME: Duration = Duration::from_secs(60);

/// `Place::charged` counts in this many bits.
pub const CHARGE_BITS: u32 = u64::BITS - TOKEN_BITS;
pub const CHARGE_MASK: u64 = (1 << CHARGE_BITS) - 1;

impl Board {
    pub fn join(&self, role: Role) -> Result<Token> {
        let mut own = self.own_places.lock();
        // Members that each stay only for a moment would never look otherwise.
        take_turn(&self.header.swept_at, Duration::ZERO);
        self.sweep(&own);
        let full = Error::too_many("the number of the channel's members", MAX_MEMBERS);
        let index = self.lock_free_place()?.ok_or(full)?;
        let place = &self.places[index];
        self.mourn(place);
        if place.may_hold.load(Acquire) != 0 {
            (0..self.arena(SAMPLES).records_used()).for_each(|record| self.record(SAMPLES, record).stop_reading(index));
        }
        place.may_hold.store((role == Role::Subscriber).into(), Release);
        let generation = place.generation.load(Acquire).wrapping_add(1) | 1;
        let token = Token::new(index, generation);
        let count = |word: u64| word & CHARGE_MASK;
        let retag = |word: u64| Some(token.word() << CHARGE_BITS | count(word));
        let (Ok(charged) | Err(charged)) = place.charged.fetch_update(Relaxed, Relaxed, retag);
        [&place.taken, &place.taken_as_seen].iter().for_each(|word| word.store(count(charged), Relaxed));
        place.lost.store(0, Relaxed);
        place.awaits.store(0, Relaxed);
        place.listening.store(Listening::No as u32, Relaxed);
        place.role.store(role as u32, Release);
        place.pid.store(std::process::id(), Relaxed);
        if self.plan.is_on_gpu && !matches!(role, Role::Subscriber | Role::Worker) {
            place.pid_namespace.store(exits::pid_namespace(), Relaxed);
            place.gpu_writer.store(token.word(), Release);
        }
        place.generation.store(generation, Release);
        own.push(index);
        Ok(token)
    }

    fn lock_free_place(&self) -> Result<Option<usize>> {
        for (index, place) in self.places.iter().enumerate() {
            if index >= self.used_places().len() {
                self.home.reserve(Plan::PLACES + index * size_of::<Place>(), size_of::<Place>())?;
                self.signals().places_used.fetch_max(index as u64 + 1, AcqRel);
            }
            let is_free = place.generation.load(Acquire) & 1 == 0;
            if is_free && self.home.file.try_lock(self.home.offset + index, Access::Exclusive)? {
                // Another may have come and died since the look at it.
                let generation = end_generation(place, place.generation.load(Acquire));
                if dead_writer(index, place, generation).is_none() {
                    place.gpu_writer.store(0, Release);
                    return Ok(Some(index));
                }
                self.home.file.try_lock(self.home.offset + index, Access::None)?;
            }
        }
        Ok(None)
    }

    /// For a sender that has joined. Returns the new count if no other is there.
    pub fn count_sender(&self, role: Role) -> Option<u64> {
        let count = self.signals().senders_joined.fetch_add(1, AcqRel).wrapping_add(1);
        let sends = |place: &&Place| place.generation.load(Acquire) & 1 != 0 && place.role.load(Acquire) == role as u32;
        (self.used_places().iter().filter(sends).count() == 1).then_some(count)
    }

    /// For a member that holds nothing any more.
    pub fn leave(&self, token: Token) {
        let (mut own, place) = (self.own_places.lock(), &self.places[token.place()]);
        let generation = place.generation.load(Relaxed).wrapping_add(1);
        place.may_hold.store(0, Relaxed);
        place.gpu_writer.store(0, Release);
        place.mourned.store(generation, Relaxed);
        place.generation.store(generation, Release);
        // If the program has closed the descriptor, the place stays unused until this process's last member leaves.
        _ = self.home.file.try_lock(self.home.offset + token.place(), Access::None);
        own.retain(|&index| index != token.place());
        self.signals().room.notify(Fenced::ByBoth);
        // A `Notifier` may still be watching one of its calls.
        place.answered.notify_after_fence();
    }

    /// Looks for the dead, unless somebody has just done so.
    pub fn sweep_if_due(&self) {
        let gap = LEAST_SWEEP_GAP.max(SWEEP_GAP_PER_MEMBER * self.used_places().len() as u32);
        let swept_at = &self.header.swept_at;
        // Without its descriptor it would see no death, so it leaves the turn to others.
        if is_due(swept_at.load(Relaxed), gap) && self.home.file.check().is_ok() && take_turn(swept_at, gap) {
            self.sweep(&self.own_places.lock());
        }
    }

    /// Fails if the program has closed the descriptor, and no other member looks for the dead either.
    pub fn check_sees_deaths(&self) -> Result<()> {
        if is_due(self.header.swept_at.load(Relaxed), LONGEST_SWEEP_GAP) { self.home.file.check() } else { Ok(()) }
    }

    /// It also makes the notifications of those who were stopped or killed just before their own.
    fn sweep(&self, own: &[usize]) {
        for (index, place) in self.used_places().iter().enumerate() {
            let generation = place.generation.load(Acquire);
            if generation & 1 != 0 && !own.contains(&index) && !self.home.file.is_locked(self.home.offset + index) {
                end_generation(place, generation);
            }
            self.mourn(place);
            self.outwait_kernels(index, place);
        }
        let tail = self.log().tail(self.log().floor());
        if self.header.announced.load(Relaxed) != tail {
            self.signals().arrived.notify(Fenced::ByBoth);
            self.header.announced.store(tail, Relaxed);
        }
        self.signals().room.notify(Fenced::ByBoth);
    }

    /// Frees the place and the loans of a dead member of a channel on a GPU, once its kernels must have ended.
    fn outwait_kernels(&self, index: usize, place: &Place) {
        let Some(writer) = dead_writer(index, place, place.generation.load(Acquire)) else { return };
        let mut all = self.dead_writers.lock();
        let seen = all.entry(index).or_insert((writer, Instant::now()));
        if seen.0 != writer {
            *seen = (writer, Instant::now());
        }
        let has_ended = match exits::has_gone(place.pid.load(Relaxed), place.pid_namespace.load(Relaxed)) {
            Some(has_gone) => has_gone || seen.1.elapsed() >= LONGEST_WRITER_TIME,
            None => seen.1.elapsed() >= UNSEEN_WRITER_TIME,
        };
        if has_ended {
            _ = place.gpu_writer.compare_exchange(writer, 0, AcqRel, Relaxed);
        }
    }

    /// Tells everybody of a place's death, unless that has been done to the end.
    fn mourn(&self, place: &Place) {
        let generation = place.generation.load(Acquire);
        if generation & 1 == 0 && place.mourned.load(Acquire) != generation {
            self.announce_orphans();
            self.signals().room.notify_after_fence();
            self.used_places().iter().for_each(|place| place.answered.notify_after_fence());
            place.mourned.store(generation, Release);
        }
    }

    /// Has a work queue's receivers look for samples that have lost theirs.
    #[cold]
    pub fn announce_orphans(&self) {
        self.signals().deaths.fetch_add(1, AcqRel);
        self.signals().arrived.notify(Fenced::ByBoth);
    }
}

/// For a place whose member has lost its lock. Returns the even generation.
fn end_generation(place: &Place, generation: u32) -> u32 {
    let even = generation.wrapping_add(generation & 1);
    _ = place.generation.compare_exchange(generation, even, AcqRel, Acquire);
    even
}

/// One that is just joining has a later token, and no loan yet.
fn dead_writer(index: usize, place: &Place, generation: u32) -> Option<u64> {
    let last = Token::new(index, generation.wrapping_sub(1)).word();
    (generation & 1 == 0 && place.gpu_writer.load(Acquire) == last).then_some(last)
}

/// Whether a chore that any member may do is due, and now the caller's. A clock of another namespace only adds turns.
pub fn take_turn(done_at: &AtomicU64, gap: Duration) -> bool {
    let before = done_at.load(Relaxed);
    is_due(before, gap) && done_at.compare_exchange(before, monotonic_nanos(Instant::now()), Relaxed, Relaxed).is_ok()
}

fn is_due(done_at: u64, gap: Duration) -> bool {
    monotonic_nanos(Instant::now()).abs_diff(done_at) >= gap.as_nanos() as u64
}
