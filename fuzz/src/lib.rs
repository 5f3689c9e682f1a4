//! What the targets share.

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::Duration;

use arbitrary::{Arbitrary, Unstructured};
use pshm::fuzzing::{Geometry, KINDS, Kind, Member, RingControl, Segment, Shape, Span, page_size};
use pshm::{Builder, Deadline, Endpoint};

/// A name that no other process uses, so that a target meets only sockets of its own.
pub fn job_name() -> String {
    format!("fuzz-{}-", std::process::id())
}

pub fn shape(ranks: usize, queue_depth: usize) -> Shape {
    Shape { ranks, page_size: page_size(), queue_depth, queue_memory: 1 << 20, ..Shape::default() }
}

pub fn builder(shape: Shape, rank: usize) -> Builder {
    let Shape { ranks, queue_depth, queue_memory, .. } = shape;
    Endpoint::builder().job(job_name()).rank(rank).size(ranks).queue_depth(queue_depth).queue_memory(queue_memory)
}

/// A `Vec` would end at random, and leave most inputs too short to be worth a join.
pub fn all_steps<'a, Step: Arbitrary<'a>>(bytes: &mut Unstructured<'a>) -> arbitrary::Result<Vec<Step>> {
    std::iter::from_fn(|| (!bytes.is_empty()).then(|| bytes.arbitrary())).collect()
}

/// Few calls get the time to fall asleep, since that would slow the fuzzer down.
pub fn deadline(patience: u8) -> Deadline {
    match patience {
        0x5a => Duration::from_micros(150).into(),
        _ if patience % 4 == 1 => Deadline::NOW,
        _ => Duration::ZERO.into(),
    }
}

/// Changes to consecutive words of one part of a segment.
#[derive(Debug, Arbitrary)]
pub struct Damage {
    part: Part,
    /// Shifted right, since the words in use are mostly the first.
    first_word: u8,
    shift: u8,
    changes: [Option<Change>; 3],
}

/// All rings, or all pools, get the same damage: one chosen at random would seldom be in use.
#[derive(Debug, Arbitrary)]
enum Part {
    Header,
    Member { rank: u8 },
    Team,
    Awaited,
    Progress,
    Slots,
    RingControls,
    Records,
    Marks,
    Transfers,
}

#[derive(Debug, Arbitrary)]
pub enum Change {
    Set(u64),
    SetSmall(u8),
    /// Counts down from the largest value, where sums overflow.
    SetLarge(u8),
    Add {
        amount: i8,
        byte: u8,
    },
    Flip {
        bit: u8,
    },
}

impl Damage {
    pub fn apply(&self, segment: &Segment) {
        let first_word = usize::from(self.first_word) >> (self.shift % 9);
        for span in self.part.spans(&segment.geometry) {
            let words = segment.array::<AtomicU64>(span);
            for (word, change) in words[first_word % words.len()..].iter().zip(&self.changes) {
                _ = word.fetch_update(Relaxed, Relaxed, |old| change.as_ref().map(|change| change.of(old)));
            }
        }
    }
}

impl Part {
    fn spans(&self, geometry: &Geometry) -> Vec<Span> {
        const CONTROL: usize = size_of::<RingControl>();
        const MEMBER: usize = size_of::<Member>();
        let ranks = geometry.shape.ranks;
        let senders = (0..ranks).flat_map(|rank| KINDS.map(|kind| (rank, kind)));
        let rings = senders.clone().flat_map(|(from, kind)| (0..ranks).map(move |to| geometry.ring(from, to, kind)));
        match *self {
            Self::Header => vec![Span { offset: 0, len: geometry.members.offset }],
            Self::Member { rank } => {
                vec![Span { offset: geometry.members.offset + usize::from(rank) % ranks * MEMBER, len: MEMBER }]
            }
            Self::Team => vec![geometry.world_entry, geometry.world.header],
            Self::Awaited => {
                vec![Span { len: geometry.world.awaited.len.next_multiple_of(8), ..geometry.world.awaited }]
            }
            Self::Progress => vec![geometry.world.progress],
            Self::Slots => vec![geometry.world.slots],
            Self::RingControls => rings.map(|ring| Span { len: CONTROL, ..ring }).collect(),
            Self::Records => {
                rings.map(|ring| Span { offset: ring.offset + CONTROL, len: ring.len - CONTROL }).collect()
            }
            Self::Transfers => (0..ranks * ranks).map(|pair| geometry.transfers(pair / ranks, pair % ranks)).collect(),
            // Plain messages share the requests' pool.
            Self::Marks => senders
                .filter(|&(_, kind)| kind != Kind::Plain)
                .map(|(rank, kind)| geometry.pool(rank, kind).marks)
                .collect(),
        }
    }
}

impl Change {
    pub fn of(&self, old: u64) -> u64 {
        match *self {
            Self::Set(new) => new,
            Self::SetSmall(new) => new.into(),
            Self::SetLarge(less) => u64::MAX - u64::from(less),
            Self::Add { amount, byte } => old.wrapping_add_signed(i64::from(amount) << (byte % 8 * 8)),
            Self::Flip { bit } => old ^ 1 << (bit % 64),
        }
    }
}
