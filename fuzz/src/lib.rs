//! What the targets share.

pub mod host;

use std::fs::{self, File};
use std::os::fd::AsRawFd;
use std::os::unix::fs::FileExt;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::Duration;

use arbitrary::{Arbitrary, Unstructured};
use nix::sys::memfd::{MFdFlags, memfd_create};
use pshm::fuzzing::{Geometry, KINDS, Kind, Member, RingControl, Segment, Shape, Span, Venue, Visit, page_size};
use pshm::{Builder, Deadline, Endpoint, Store};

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

/// Gets the segment of this process's job as a newcomer would.
pub fn open_segment(shape: Shape) -> Segment {
    let place = Venue::named(job_name().as_bytes(), None).unwrap();
    loop {
        match place.visit(&mut { Deadline::NEVER }).unwrap() {
            Visit::Guest(file) => return Segment::open(file, shape).unwrap(),
            Visit::Host(_) => panic!("the job has no host"),
            // The fuzzer's timer interrupts waits.
            Visit::Retry => {}
        }
    }
}

/// Opens the memory file of this process's job or channel once more, by the start of its label.
pub fn open_memory(label: &str) -> File {
    let label = format!("/memfd:{label}");
    let has_label = |path: &_| fs::read_link(path).is_ok_and(|to| to.to_string_lossy().starts_with(&label));
    let path = fs::read_dir("/proc/self/fd").unwrap().map(|entry| entry.unwrap().path()).find(has_label);
    File::options().read(true).write(true).open(path.unwrap()).unwrap()
}

/// A file in memory that starts with these bytes, and a path that leads to it.
pub fn file_with(bytes: &[u8]) -> (File, String) {
    let file = File::from(memfd_create("fuzz", MFdFlags::MFD_ALLOW_SEALING).unwrap());
    file.write_all_at(bytes, 0).unwrap();
    let path = format!("/proc/self/fd/{}", file.as_raw_fd());
    (file, path)
}

pub fn contents(file: &File) -> Vec<u8> {
    let mut bytes = vec![0; file.metadata().unwrap().len() as usize];
    file.read_exact_at(&mut bytes, 0).map(|()| bytes).unwrap()
}

/// The bytes of a new store, after `fill` has used it. What that returns is still held then.
pub fn store_bytes<T>(size: usize, fill: impl FnOnce(&Store) -> T) -> Vec<u8> {
    let store = Store::options().temporary(true).create(std::env::temp_dir().join(job_name()), size).unwrap();
    let _held = fill(&store);
    fs::read(store.path()).unwrap()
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
    Member {
        rank: u8,
    },
    Team,
    Awaited,
    Progress,
    Slots,
    RingControls,
    Records,
    Marks,
    Transfers,
    TeamCounts,
    TeamEntries {
        index: u8,
    },
    /// Of every team but the world: its header, its members' progress and votes, or its slots.
    TeamExtents {
        part: u8,
    },
    Buffers,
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
        let mut all = Vec::from_iter(self.part.spans(&segment.geometry).into_iter().map(|span| segment.array(span)));
        if let Part::TeamExtents { part } = self.part {
            let ranks = segment.geometry.shape.ranks;
            let team = segment.geometry.team_of(ranks);
            let span = [team.header, team.progress, team.slots][usize::from(part % 3)];
            let teams = (0..ranks).flat_map(|creator| segment.teams_of(creator)).take(8);
            let extents = teams.filter_map(|roster| segment.map_team(&roster, ranks).ok());
            all.extend(extents.map(|extent| extent.slice::<AtomicU64>(span.offset, span.len / 8)));
        }
        for words in all {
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
            Self::TeamCounts => {
                vec![Span { len: geometry.team_counts.len.next_multiple_of(8), ..geometry.team_counts }]
            }
            Self::TeamEntries { index } => {
                (0..ranks).map(|creator| geometry.team_entry(creator, usize::from(index % 4))).collect()
            }
            Self::TeamExtents { .. } => Vec::new(),
            Self::Buffers => (0..ranks).map(|creator| Span { len: 128, ..geometry.buffer(creator, 0) }).collect(),
            // Plain messages share the requests' pool.
            Self::Marks => senders
                .filter(|&(_, kind)| kind != Kind::Plain)
                .map(|(rank, kind)| geometry.pool(rank, kind).marks)
                .collect(),
        }
    }
}

impl Change {
    /// Changes the word at this offset, if the file has one there.
    pub fn apply(&self, file: &File, offset: usize) {
        let mut bytes = [0; 8];
        if file.read_exact_at(&mut bytes, offset as u64).is_ok() {
            file.write_all_at(&self.of(u64::from_ne_bytes(bytes)).to_ne_bytes(), offset as u64).unwrap();
        }
    }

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
