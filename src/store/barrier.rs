//! A barrier for any parties, which breaks when one of them dies.

use std::alloc::Layout;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::{AcqRel, Acquire, Relaxed};

use super::format::{ARRIVALS, BarrierState};
use super::hold::Hold;
use super::naming::Handle;
use super::types::Kind;
use super::{Store, opaque_debug};
use crate::os::memory::Shared;
use crate::sync::event::Fenced;
use crate::{Deadline, Error, Result};

/// The other fields of `BarrierState::round`.
const COMPLETED: u64 = ARRIVALS << 24;
const ONE_RESET: u64 = 1 << 48;

/// Lets a fixed number of threads or processes wait for each other, any number of times.
///
/// A process takes part from its first wait until it drops its handles. If it dies or panics meanwhile, waits
/// fail with [`PartyDied`](Error::PartyDied) until somebody calls [`reset`](Self::reset).
pub struct Barrier {
    hold: Hold,
    state: Shared<BarrierState>,
    /// The store's count of deaths when no party was last found dead.
    whole_at: AtomicU64,
}

opaque_debug!(Barrier);

impl Store {
    /// Finds a barrier for this many parties, from 1 to 2^24 - 1, or constructs it.
    pub fn barrier(&self, name: &str, parties: usize) -> Result<Barrier> {
        self.construct(name, parties, |_| {})
    }
}

impl Barrier {
    /// How many it waits for.
    pub fn parties(&self) -> usize {
        self.hold.count
    }

    /// Waits until that many have arrived. Returns true to the last of them.
    pub fn wait(&self) -> Result<bool> {
        self.wait_by(Deadline::NEVER)
    }

    /// As [`wait`](Self::wait), with a deadline. A party that times out has not arrived.
    pub fn wait_by(&self, deadline: impl Into<Deadline>) -> Result<bool> {
        let (member, round) = (self.hold.member(), &self.state.round);
        member.origin.check()?;
        self.check_parties()?;
        // Only over 0: a dead party's token must stay until the reset, though its place is now ours.
        let seat = self.state.parties[member.place].compare_exchange(0, member.token, AcqRel, Acquire);
        if seat.is_err_and(|token| token != member.token) {
            return Err(Error::PartyDied);
        }
        let is_last = |word: u64| (word & ARRIVALS) as usize + 1 >= self.parties();
        let arrive = |word: u64| {
            if is_last(word) {
                word & !(COMPLETED | ARRIVALS) | word.wrapping_add(ARRIVALS + 1) & COMPLETED
            } else {
                word + 1
            }
        };
        let (Ok(before) | Err(before)) = round.fetch_update(AcqRel, Acquire, |word| Some(arrive(word)));
        if is_last(before) {
            self.state.changed.notify(Fenced::ByBoth);
            return Ok(true);
        }
        let has_moved = |word: u64| (word ^ before) & !ARRIVALS != 0;
        let attempt =
            || if has_moved(round.load(Acquire)) { Ok(Some(())) } else { self.check_parties().map(|()| None) };
        let describe = || {
            let missing = self.parties().saturating_sub((round.load(Relaxed) & ARRIVALS) as usize);
            format!("the barrier {} waited for {missing} of its {} parties", self.hold.name(), self.parties())
        };
        let waited = member.wait(|| self.state.map(|state| &state.changed), &mut deadline.into(), describe, attempt);
        let withdraw = |word: u64| (!has_moved(word)).then(|| word - (word & ARRIVALS).min(1));
        match round.fetch_update(AcqRel, Acquire, withdraw) {
            Err(word) if word ^ before < ONE_RESET => Ok(false),
            _ => waited.and(Err(Error::PartyDied)),
        }
    }

    /// Forgets dead parties and all arrivals, so that replacements can take part. Waits in progress fail.
    /// If no party is dead it does nothing, so every survivor may call it.
    pub fn reset(&self) -> Result<()> {
        self.hold.member().origin.check()?;
        if self.dead_parties().next().is_none() {
            return Ok(());
        }
        _ = self.state.round.fetch_update(AcqRel, Acquire, |word| Some((word & !ARRIVALS).wrapping_add(ONE_RESET)));
        for (seat, token) in self.dead_parties() {
            _ = seat.compare_exchange(token, 0, AcqRel, Relaxed);
        }
        self.state.changed.notify(Fenced::ByBoth);
        Ok(())
    }

    fn check_parties(&self) -> Result<()> {
        let deaths = self.hold.member().members.deaths();
        if self.whole_at.load(Relaxed) != deaths {
            self.dead_parties().next().map_or(Ok(()), |_| Err(Error::PartyDied))?;
            self.whole_at.store(deaths, Relaxed);
        }
        Ok(())
    }

    fn dead_parties(&self) -> impl Iterator<Item = (&AtomicU64, u64)> {
        // The seat is read again, since its party may have given it up and left in between.
        let is_dead = |&(seat, token): &(&AtomicU64, u64)| {
            token != 0 && self.hold.member().members.is_over(token) && seat.load(Acquire) == token
        };
        self.state.parties.iter().map(|seat| (seat, seat.load(Acquire))).filter(is_dead)
    }
}

impl Handle for Barrier {
    type Value = ();
    const KIND: Kind = Kind::Barrier;

    fn data_len(_: Layout, count: usize) -> Option<usize> {
        (1..=ARRIVALS as usize).contains(&count).then_some(size_of::<BarrierState>())
    }

    fn wrap(mut hold: Hold, _: Layout) -> Self {
        let state: Shared<BarrierState> = hold.data.view(0);
        hold.seat = Some(state.map(|state| &state.parties[hold.member().place]));
        Self { hold, state, whole_at: 0.into() }
    }
}
