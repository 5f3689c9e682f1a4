//! A subscriber's way through a topic's log.

use std::sync::Arc;
use std::sync::atomic::Ordering::{AcqRel, Acquire, Relaxed, Release, SeqCst};
use std::sync::atomic::fence;

use super::board::SAMPLES;
use super::format::{Listening, Want};
use super::log::Found;
use super::member::Member;
use super::sample::{Hold, Sample};
use super::settings::ZONES;
use super::waiting::Tried;
use crate::os::atomic::fence_after_update;
use crate::sync::biased::Lock;
use crate::{Error, Result};

/// In a topic that drops, one subscriber's samples leave the other zones to the publishers.
const MOST_ZONES: usize = 6;
/// A sample counts once in each zone that it touches, and a zone's count has a byte.
const MOST_HOLDS: u32 = 255;

pub struct Subscription {
    /// History that is lost before this position was never this subscriber's.
    first_due: u64,
    /// Since the last sample. Its holder alone moves the cursor.
    lost: Lock<u64>,
}

impl Subscription {
    pub fn start(member: &Member) -> Self {
        let (log, cursor) = (member.board.log(), &member.place().cursor);
        cursor.store(log.floor(), Relaxed);
        member.listen(Listening::Soon);
        // Pairs with the one in `Board::take_stock`.
        fence(SeqCst);
        let first_due = log.tail(log.floor());
        cursor.store(first_due.saturating_sub(member.board.settings.history as u64), Release);
        member.listen(Listening::Yes);
        Self { first_due, lost: member.new_lock(0) }
    }

    #[inline(always)]
    pub fn has_any(member: &Member) -> bool {
        let (log, cursor) = (member.board.log(), member.place().cursor.load(Relaxed));
        log.find(cursor.max(log.floor())) != Found::NotYet
    }

    #[inline(always)]
    pub fn try_take<T: ?Sized>(&self, member: &Arc<Member>) -> Tried<Sample<T>> {
        let (log, cursor, place) = (member.board.log(), &member.place().cursor, member.token.place());
        if !Self::has_any(member) {
            return Ok(Err(Want::Sample));
        }
        let mut lost = self.lost.lock();
        loop {
            let position = cursor.load(Relaxed);
            let index = match log.start_reading(position, place, |index| member.prefetch(SAMPLES, index)) {
                Found::NotYet => return Ok(Err(Want::Sample)),
                Found::Sample(index) => index,
                Found::Gone => {
                    *lost += self.catch_up(member, position)?;
                    continue;
                }
            };
            let mut hold = Hold::new(member, index, 0);
            if member.board.settings.drops {
                hold.word = count_in_zones(member, index)?;
            }
            cursor.swap(position + 1, AcqRel);
            fence_after_update();
            member.board.signals().room.notify_after_fence();
            return Sample::new(hold, std::mem::take(&mut *lost)).map(Ok);
        }
    }

    /// Moves the cursor to the floor, and returns how many samples that loses.
    #[cold]
    fn catch_up(&self, member: &Member, position: u64) -> Result<u64> {
        let floor = member.board.log().floor();
        if floor <= position {
            return Err(Error::Damaged("a topic's log is out of order"));
        }
        let lost = floor.saturating_sub(position.max(self.first_due));
        member.place().cursor.store(floor, Release);
        member.place().lost.fetch_add(lost, Relaxed);
        // A publisher may have found this subscriber's bit on a record.
        member.board.signals().room.notify(crate::sync::event::Fenced::ByBoth);
        Ok(lost)
    }

    /// Those that it has passed over, and those that it will.
    pub fn lost(&self, member: &Member) -> u64 {
        let (_unchanging, place) = (self.lost.lock(), member.place());
        let ahead = member.board.log().floor().saturating_sub(place.cursor.load(Relaxed).max(self.first_due));
        place.lost.load(Relaxed) + ahead
    }
}

/// Returns what it has added to `Member::zones_held`.
#[inline]
fn count_in_zones(member: &Member, index: usize) -> Result<u64> {
    let (extent, zone_len) = (member.board.arena(SAMPLES).extent(index), member.board.plan.units / ZONES as u32);
    let one_in = |unit: u32| 1 << (8 * (unit / zone_len).min(ZONES as u32 - 1));
    let share = one_in(extent.start) | one_in(extent.end.saturating_sub(1));
    let before = member.zones_held.load(Acquire).to_le_bytes();
    let after =
        || before.into_iter().zip(u64::to_le_bytes(share)).map(|(held, more)| u32::from(held) + u32::from(more));
    if before != [0; ZONES]
        && (after().sum::<u32>() > MOST_HOLDS || after().filter(|&held| held != 0).count() > MOST_ZONES)
    {
        return Err(Error::Misuse(
            "this subscriber holds as many samples as a topic that drops allows; drop some, or copy those that it keeps",
        ));
    }
    member.zones_held.fetch_add(share, Relaxed);
    Ok(share)
}
