//! Counting a channel's samples: what is queued, and what each member has.

use std::collections::{BTreeSet, HashMap};
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

use crate::Result;
use crate::channel::board::SAMPLES;
use crate::channel::format::{Header, INDEX_BITS, INDEX_MASK, Listening, MAX_MEMBERS, Place, Record};
use crate::channel::record::Phase;
use crate::channel::settings::{Kind, Plan, Settings};
use crate::os::look::ReadOnly;

/// A channel can have millions of records.
const RECORDS_AT_ONCE: usize = 4096;

/// What a living member has.
#[derive(Clone, Default)]
pub struct Share {
    /// Received, and not yet dropped.
    pub held: u64,
    pub borrowed: u64,
    /// What both take.
    pub bytes: u64,
    /// A client's calls that it has not dropped.
    pub calls: u64,
    pub(super) unread: u64,
    pub(super) has_untaken_call: bool,
    /// The places of those that hold its calls.
    pub(super) servers: BTreeSet<usize>,
}

pub(super) struct Tally<'a> {
    pub tail: u64,
    /// Outside a topic: the samples that wait for a receiver, retries among them.
    pub queued: u64,
    /// No worker has yet given these up.
    pub out_of_retries: u64,
    pub live_bytes: u64,
    /// By place.
    pub shares: Vec<Share>,
    settings: &'a Settings,
    places: &'a [Place],
    /// The places of the clients that await answers, by their calls' records and positions.
    callers: HashMap<(u64, u64), usize>,
}

impl<'a> Tally<'a> {
    /// The channel lies at `start`. In `places`, only the living have odd generations.
    pub fn take(
        file: &ReadOnly,
        start: usize,
        header: &Header,
        settings: &'a Settings,
        places: &'a [Place],
    ) -> Result<Self> {
        let plan = Plan::new(settings);
        // `Log` trusts its slots, so these are read here. Each that is used gives a position and a record's index.
        let slots = file.array::<AtomicU64>(start + Plan::SLOTS, plan.records)?;
        let slot = |at: u64| {
            let word = slots[at as usize % plan.records].load(Relaxed);
            let lap = (word >> INDEX_BITS).checked_sub(1)?;
            Some((lap * plan.records as u64 + at % plan.records as u64, word & INDEX_MASK))
        };
        let tail = (0..plan.records as u64).filter_map(slot).map(|(position, _)| position + 1).max().unwrap_or(0);
        let mut first = header.floor.0.load(Relaxed);
        if settings.kind == Kind::Topic {
            // Publishers raise the floor only when they need to.
            let reads = |place: &&Place| is_taken(place) && place.listening.load(Relaxed) != Listening::No as u32;
            let cursors = places.iter().filter(reads).map(|place| place.cursor.load(Relaxed));
            first = first.max(cursors.fold(tail.saturating_sub(settings.history as u64), u64::min));
        }
        let (shares, callers) = (vec![Share::default(); MAX_MEMBERS], HashMap::new());
        let mut tally = Self { tail, queued: 0, out_of_retries: 0, live_bytes: 0, shares, settings, places, callers };
        for pool in 0..settings.kind.pools() {
            let used = (header.pools[pool].records_used.load(Relaxed) as usize).min(plan.records);
            for from in (0..used).step_by(RECORDS_AT_ONCE) {
                let count = RECORDS_AT_ONCE.min(used - from);
                let records = file.array::<Record>(start + plan.records(pool) + from * size_of::<Record>(), count)?;
                let extents = file.array::<AtomicU64>(start + plan.extents(pool) + from * 8, count)?;
                for ((index, record), extent) in (from as u64..).zip(&records).zip(extents) {
                    let (extent, position) = (extent.into_inner(), record.position.load(Relaxed));
                    let units = ((extent >> 32) as u32).min(plan.units).saturating_sub(extent as u32);
                    let bytes = u64::from(units) << plan.unit_bits;
                    let is_awaited = match pool {
                        SAMPLES => tally.add_sample(
                            index,
                            record,
                            position >= first && slot(position) == Some((position, index)),
                        ),
                        _ => tally.add_answer(record),
                    };
                    let is_in_hand = tally.add_to_owners(record, bytes);
                    tally.live_bytes += if is_awaited || is_in_hand { bytes } else { 0 };
                }
            }
        }
        Ok(tally)
    }

    /// Says whether it waits for a receiver.
    fn add_sample(&mut self, index: u64, record: &Record, is_in_log: bool) -> bool {
        let claim = record.claim();
        let mut is_queued = is_in_log && claim.phase() == Phase::Open;
        match self.settings.kind {
            Kind::Topic => return is_in_log,
            Kind::WorkQueue if claim.is_orphan(self.places) => {
                is_queued = claim.retries() < self.settings.retries;
                self.out_of_retries += u64::from(!is_queued);
            }
            Kind::Service if record.is_awaited(self.places) => {
                let client = &mut self.shares[record.caller().place()];
                client.calls += 1;
                client.has_untaken_call |= is_queued;
                client.servers.extend(claim.is_held_by_living(self.places).then(|| claim.holder().place()));
                self.callers.insert((index, record.position.load(Relaxed)), record.caller().place());
            }
            _ => {}
        }
        self.queued += u64::from(is_queued);
        is_queued
    }

    /// Says whether it waits for its client.
    fn add_answer(&mut self, record: &Record) -> bool {
        let call = (record.link.load(Relaxed) & INDEX_MASK, record.position.load(Relaxed));
        let client = self.callers.get(&call).filter(|_| record.claim().phase() == Phase::Open);
        client.map(|&place| self.shares[place].unread += 1).is_some()
    }

    /// Says whether anybody has borrowed it, or holds it.
    fn add_to_owners(&mut self, record: &Record, bytes: u64) -> bool {
        let (lender, claim, mut holders) = (record.turn().lender(), record.claim(), Vec::new());
        if !lender.is_over(self.places) {
            self.shares[lender.place()].borrowed += 1;
            self.shares[lender.place()].bytes += bytes;
            return true;
        }
        if self.settings.kind == Kind::Topic {
            for (first, word) in (0..).step_by(64).zip(&record.holders).filter(|(_, word)| word.load(Relaxed) != 0) {
                let reads = |&place: &usize| word.load(Relaxed) >> (place % 64) & 1 != 0;
                holders.extend((first..first + 64).filter(reads).filter(|&place| is_taken(&self.places[place])));
            }
        } else if claim.is_held_by_living(self.places) {
            holders.push(claim.holder().place());
        }
        for &place in &holders {
            self.shares[place].held += 1;
            self.shares[place].bytes += bytes;
        }
        !holders.is_empty()
    }
}

fn is_taken(place: &Place) -> bool {
    place.generation.load(Relaxed) & 1 != 0
}
