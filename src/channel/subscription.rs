//! A subscriber's way through a topic's log.

use std::sync::Arc;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};

use super::board::SAMPLES;
use super::format::{Listening, Want};
use super::log::Found;
use super::member::Member;
use super::sample::{Hold, Sample};
use super::settings::ZONES;
use super::stall::Tried;
use crate::sync::biased::Lock;
use crate::{Error, Result};

/// In a topic that drops, one subscriber's samples leave the other zones to the publishers.
const MOST_ZONES: usize = 6;
/// A sample counts once in each zone that it touches, and a zone's count has a byte.
const MOST_HOLDS: u32 = 255;

pub struct Subscription {
    /// Its holder alone moves the cursor.
    losses: Lock<Losses>,
}

#[derive(Default)]
struct Losses {
    /// History that goes before the first sample has been taken was never this subscriber's. After that one, this is 0.
    first_due: u64,
    since_last_sample: u64,
}

impl Subscription {
    pub fn start(member: &Member) -> Self {
        let first_due = member.board.subscribe(member.place());
        member.listen(Listening::Yes);
        Self { losses: member.new_lock(Losses { first_due, since_last_sample: 0 }) }
    }

    #[inline(always)]
    pub fn has_any(member: &Member) -> bool {
        let (log, cursor) = (member.board.log(), member.place().cursor.load(Relaxed));
        log.find(cursor.max(log.floor())) != Found::NotYet
            && !member.order.as_ref().is_some_and(|order| order.is_held_back())
    }

    #[inline(always)]
    pub fn try_take<T: ?Sized>(&self, member: &Arc<Member>, looks: u32) -> Tried<Sample<T>> {
        let (log, cursor, place) = (member.board.log(), &member.place().cursor, member.token.place());
        if !log.look_out(cursor.load(Relaxed), looks) {
            return Err(Want::Sample.into());
        }
        let mut losses = self.losses.lock();
        loop {
            let position = cursor.load(Relaxed);
            let index = match log.find(position) {
                Found::NotYet => return Err(Want::Sample.into()),
                Found::Sample(index) => index,
                Found::Gone => {
                    losses.catch_up(member, position)?;
                    continue;
                }
            };
            member.prefetch(SAMPLES, index);
            // This comes first, or a subscriber that is stopped while it is being refused would hold too much.
            let share = if member.board.settings.drops { share_of_zones(member, index) } else { Some(0) };
            if share.is_none() && log.floor() <= position {
                check_may_hold(member, index)?;
                continue;
            }
            let Some(share) = share.filter(|_| log.try_read(position, index, place)) else {
                losses.catch_up(member, position)?;
                continue;
            };
            if share != 0 {
                member.zones_held.fetch_add(share, Relaxed);
            }
            member.place().pass(position);
            member.board.signals().room.notify_after_fence();
            let lost = std::mem::take(&mut *losses).since_last_sample;
            drop(losses);
            return Ok(Sample::new(Hold::new(member, index, share), lost)?);
        }
    }

    /// Those that it has passed over, and those that it will.
    pub fn lost(&self, member: &Member) -> u64 {
        let (losses, place) = (self.losses.lock(), member.place());
        let ahead = member.board.log().floor().saturating_sub(place.cursor.load(Relaxed).max(losses.first_due));
        place.lost.load(Relaxed).saturating_add(ahead)
    }
}

impl Losses {
    /// Moves the cursor to the floor, and counts the samples that this loses.
    #[cold]
    fn catch_up(&mut self, member: &Member, position: u64) -> Result<()> {
        let floor = member.board.log().floor();
        if floor <= position {
            return Err(Error::Damaged("a topic's log is out of order"));
        }
        let lost = floor.saturating_sub(position.max(self.first_due));
        member.place().cursor.store(floor, Release);
        member.place().lost.fetch_add(lost, Relaxed);
        // A publisher may have found this subscriber's bit on a record.
        member.board.signals().room.notify(crate::sync::event::Fenced::ByBoth);
        self.since_last_sample = self.since_last_sample.saturating_add(lost);
        Ok(())
    }
}

/// For a subscriber that was just refused. On a GPU, samples that it has dropped count until their streams have caught up.
#[cold]
fn check_may_hold(member: &Member, index: usize) -> Tried<()> {
    if member.order.as_ref().is_some_and(|order| order.hold_back()) {
        return Err(Want::Sample.into());
    }
    let cause =
        "this subscriber holds as many samples as a topic that drops allows; drop some, or copy those that it keeps";
    share_of_zones(member, index).map(drop).ok_or_else(|| Error::Misuse(cause).into())
}

/// What a sample would add to `Member::zones_held`, if the subscriber may hold it too.
#[inline]
fn share_of_zones(member: &Member, index: usize) -> Option<u64> {
    let (extent, zone_len) = (member.board.arena(SAMPLES).extent(index), member.board.plan.units / ZONES as u32);
    let one_in = |unit: u32| 1 << (8 * (unit / zone_len).min(ZONES as u32 - 1));
    let share = one_in(extent.start) | one_in(extent.end.saturating_sub(1));
    let before = member.zones_held.load(Acquire).to_le_bytes();
    let after =
        || before.into_iter().zip(u64::to_le_bytes(share)).map(|(held, more)| u32::from(held) + u32::from(more));
    let may_hold = || after().sum::<u32>() <= MOST_HOLDS && after().filter(|&held| held != 0).count() <= MOST_ZONES;
    (before == [0; ZONES] || may_hold()).then_some(share)
}
