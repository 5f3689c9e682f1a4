//! Where everything lies in a job's segment.
//!
//! ```text
//! reserved at creation   header | members | team counts | the world's entry, header, awaited, cpus, progress, slots
//! reserved on first use  the world's chunks [rank]
//!                        teams    [rank]: the entries of those that it has created
//!                        buffers  [rank]: who holds each
//!                        transfers [receiver][sender]: long messages on offer
//!                        rings    [receiver][kind][sender]: control, records
//!                        pools    [rank][outward, replies]: marks, pages
//! mapped separately      the common region, windows, shared buffers, other teams
//! ```

use super::layout::*;
use crate::os::atomic::Ordering::{Acquire, Relaxed, Release};
use crate::os::caches::Caches;
use crate::{Error, Result};

pub const QUEUE_DEPTH_LIMITS: (usize, usize) = (4, 1 << 16);
pub const QUEUE_MEMORY_LIMITS: (usize, usize) = (1 << 20, 1 << 30);
const WORKING_SET_LIMITS: (usize, usize) = (1 << 20, 8 << 20);

/// How many bytes should pass through a ring, a pool or a rank's chunks before a line is used again.
///
/// A line is cheap to reuse once it has left both ends' level 2 caches, and while it is still in level 3. Where memory
/// is short, the working sets of all ranks take only a small part of it.
pub fn working_set(caches: Caches, free_memory: u64, ranks: usize) -> usize {
    const USUAL_LEVEL_2: usize = 1 << 20;
    let wanted = 4 * caches.level_2.unwrap_or(USUAL_LEVEL_2);
    let affordable = caches.level_3.map_or(usize::MAX, |size| size / 4).min(free_memory as usize / 32 / ranks);
    wanted.min(affordable).clamp(WORKING_SET_LIMITS.0, WORKING_SET_LIMITS.1) / MAX_PAYLOAD * MAX_PAYLOAD
}

/// Ranks may see different caches, so all take the creator's choice.
pub fn working_set_in(header: &Header) -> Result<usize> {
    let bytes = header.working_set.load(Relaxed) as usize;
    let is_valid = (WORKING_SET_LIMITS.0..=WORKING_SET_LIMITS.1).contains(&bytes) && bytes.is_multiple_of(MAX_PAYLOAD);
    if is_valid { Ok(bytes) } else { Err(Error::Damaged("its header has a number out of range")) }
}

/// The settings from which the layout follows, beside the working set. Every member must have the same.
#[derive(Debug, Default, Clone, Copy, PartialEq, Eq)]
pub struct Shape {
    pub ranks: usize,
    pub page_size: usize,
    pub queue_depth: usize,
    pub queue_memory: usize,
    pub common_len: usize,
    pub huge_pages: bool,
}

impl Shape {
    /// Rings shrink as ranks grow, since their number grows with the square.
    pub fn default_depth(ranks: usize) -> usize {
        if ranks <= 2 { 16384 } else { (8192 / ranks.next_power_of_two()).max(64) }
    }

    /// Pools grow with the ranks, so that each ring can have a payload in flight whatever the others hold.
    pub fn default_memory(ranks: usize) -> usize {
        (ranks * 16 * MAX_PAYLOAD).clamp(8 << 20, 128 << 20)
    }

    pub fn publish(&self, header: &Header) {
        for (_, ours, word) in self.fields(header) {
            word.store(ours, Relaxed);
        }
        header.magic.store(MAGIC, Release);
    }

    /// No setting is taken from a header: each is only compared with what this process expects.
    pub fn check(&self, header: &Header) -> Result<()> {
        if header.magic.load(Acquire) != MAGIC {
            return Err(Error::Damaged("its header is not a job's"));
        }
        self.fields(header).into_iter().try_for_each(|(what, ours, word)| match word.load(Relaxed) {
            theirs if theirs == ours => Ok(()),
            theirs => Err(Error::Differs { what, ours, theirs }),
        })
    }

    fn fields<'a>(&self, header: &'a Header) -> [(&'static str, u64, &'a crate::os::atomic::AtomicU64); 7] {
        [
            ("the layout version", VERSION, &header.version),
            ("the job's size", self.ranks as u64, &header.ranks),
            ("the page size", self.page_size as u64, &header.page_size),
            ("the queue depth", self.queue_depth as u64, &header.queue_depth),
            ("the queue memory", self.queue_memory as u64, &header.queue_memory),
            ("the common region's size", self.common_len as u64, &header.common.len),
            ("the choice of huge pages", self.huge_pages.into(), &header.huge_pages),
        ]
    }
}

/// A range of the segment.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Span {
    pub offset: usize,
    pub len: usize,
}

impl Span {
    pub fn end(self) -> usize {
        self.offset + self.len
    }

    /// The span of `len` bytes that follows this one.
    fn then(self, align: usize, len: usize) -> Self {
        Self { offset: self.end().next_multiple_of(align), len }
    }

    /// Part `index` of `count` equal parts.
    fn part(self, index: usize, count: usize) -> Self {
        Self { offset: self.offset + index * (self.len / count), len: self.len / count }
    }
}

/// One of a rank's two pools: a mark for each page, then the pages.
#[derive(Debug, Clone, Copy)]
pub struct PoolSpans {
    pub marks: Span,
    pub pages: Span,
}

/// The parts of one team. All but its chunks are reserved before any member uses them.
#[derive(Debug, Clone, Copy)]
pub struct TeamSpans {
    pub header: Span,
    pub awaited: Span,
    pub cpus: Span,
    pub progress: Span,
    pub slots: Span,
    pub chunks: Span,
}

impl TeamSpans {
    fn new(after: Span, ranks: usize, page_size: usize, working_set: usize) -> Self {
        let header = after.then(128, size_of::<TeamHeader>());
        let awaited = header.then(128, ranks * size_of::<u32>());
        let cpus = awaited.then(128, ranks * size_of::<u32>());
        let progress = cpus.then(128, ranks * size_of::<Progress>());
        let slots = progress.then(128, SLOTS * ranks * size_of::<Slot>());
        // In a large team all ranks' chunks are in use at once, and they share the level 3 cache.
        let chunks_per_rank = (2 * working_set / ranks).clamp(WORKING_SET_LIMITS.0, working_set) / CHUNK_BYTES;
        let chunks = slots.then(page_size, ranks * chunks_per_rank * CHUNK_BYTES);
        Self { header, awaited, cpus, progress, slots, chunks }
    }
}

#[derive(Debug, Clone)]
pub struct Geometry {
    pub shape: Shape,
    pub working_set: usize,
    /// The bytes of records that a ring starts with. A busy one may grow into the rest of its span.
    pub first_lap: usize,
    pub members: Span,
    /// How many entries for teams each rank has ever used.
    pub team_counts: Span,
    pub world_entry: Span,
    pub world: TeamSpans,
    teams: Span,
    buffers: Span,
    transfers: Span,
    rings: Span,
    pools: Span,
}

impl Geometry {
    /// Where the rings and the pools start, at a page.
    pub fn messages_start(&self) -> usize {
        self.rings.offset
    }

    pub fn new(shape: Shape, working_set: usize) -> Self {
        let Shape { ranks, page_size, queue_depth, .. } = shape;
        let header = Span { offset: 0, len: size_of::<Header>() };
        let members = header.then(128, ranks * size_of::<Member>());
        let team_counts = members.then(128, ranks * size_of::<u32>());
        let world_entry =
            team_counts.then(128, size_of::<TeamEntry>() + (ranks * size_of::<u32>()).next_multiple_of(128));
        let world = TeamSpans::new(world_entry, ranks, page_size, working_set);
        let teams = world.chunks.then(page_size, ranks * MAX_TEAMS * world_entry.len);
        let buffers = teams.then(page_size, ranks * MAX_BUFFERS * size_of::<BufferEntry>());
        let transfers = buffers.then(page_size, ranks * ranks * TRANSFERS * size_of::<Transfer>());
        // A small message takes at most a line. The extra lines are lost where the ring wraps.
        let first_lap = ((queue_depth + 3) * 64).next_multiple_of(128);
        // A rank's rings of one kind share two working sets. In a large job that is too little to be worth the offsets.
        let may_grow = (2..=16).contains(&ranks) && queue_depth == Shape::default_depth(ranks);
        let grown = if may_grow { 2 * working_set / ranks.next_power_of_two() } else { 0 };
        let ring = size_of::<RingControl>() + first_lap.max(grown);
        let rings = transfers.then(page_size, ranks * KINDS.len() * ranks * ring);
        let pools = rings.then(page_size, ranks * Self::pools_from(shape, 0)[1].pages.end());
        Self {
            shape,
            working_set,
            first_lap,
            members,
            team_counts,
            world_entry,
            world,
            teams,
            buffers,
            transfers,
            rings,
            pools,
        }
    }

    /// The bytes at the start that every member reads, whatever it does.
    pub fn reserved_len(&self) -> usize {
        self.world.chunks.offset
    }

    pub fn len(&self) -> usize {
        self.pools.end()
    }

    pub fn team_entry(&self, creator: usize, index: usize) -> Span {
        self.teams.part(creator * MAX_TEAMS + index, self.shape.ranks * MAX_TEAMS)
    }

    /// Where the parts of any other team than the world lie in its extent.
    pub fn team_of(&self, ranks: usize) -> TeamSpans {
        TeamSpans::new(Span { offset: 0, len: 0 }, ranks, self.shape.page_size, self.working_set)
    }

    pub fn buffer(&self, creator: usize, index: usize) -> Span {
        self.buffers.part(creator * MAX_BUFFERS + index, self.shape.ranks * MAX_BUFFERS)
    }

    /// The table of long messages from one rank to another.
    pub fn transfers(&self, sender: usize, receiver: usize) -> Span {
        self.transfers.part(receiver * self.shape.ranks + sender, self.shape.ranks * self.shape.ranks)
    }

    pub fn ring(&self, sender: usize, receiver: usize, kind: Kind) -> Span {
        let ranks = self.shape.ranks;
        self.rings.part((receiver * KINDS.len() + kind as usize) * ranks + sender, ranks * KINDS.len() * ranks)
    }

    pub fn pool(&self, rank: usize, kind: Kind) -> PoolSpans {
        let start = self.pools.part(rank, self.shape.ranks).offset;
        Self::pools_from(self.shape, start)[usize::from(kind == Kind::Reply)]
    }

    /// Replies have a quarter of the memory to themselves, so that requests cannot use it up.
    fn pools_from(Shape { page_size, queue_memory, .. }: Shape, offset: usize) -> [PoolSpans; 2] {
        let total = queue_memory / page_size;
        let mut last = Span { offset, len: 0 };
        [total - total / 4, total / 4].map(|count| {
            let marks = last.then(page_size, count * size_of::<u32>());
            last = marks.then(page_size, count * page_size);
            PoolSpans { marks, pages: last }
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_working_set_follows_the_caches_and_the_free_memory() {
        let kib = |level_2: usize, level_3: usize, free_mib: u64| {
            let [level_2, level_3] = [level_2, level_3].map(|kib| (kib != 0).then_some(kib << 10));
            working_set(Caches { level_2, level_3 }, free_mib << 20, 2) >> 10
        };
        assert_eq!([kib(512, 32_768, 9999), kib(1024, 32_768, 9999), kib(2048, 99_999, 9999)], [2048, 4096, 8192]);
        assert_eq!([kib(0, 0, 9999), kib(16_384, 0, 9999), kib(128, 0, 9999)], [4096, 8192, 1024]);
        assert_eq!([kib(1280, 12_288, 9999), kib(1024, 32_768, 48), kib(1024, 32_768, 131)], [3072, 1024, 2048]);
    }

    #[test]
    fn parts_are_aligned_and_apart_at_every_page_size() {
        for page_size in [4 << 10, 16 << 10, 64 << 10] {
            for (ranks, queue_depth, queue_memory) in [
                (1, 4, 1 << 20),
                (2, 16384, 8 << 20),
                (3, 77, 1_234_567),
                (64, 128, 16 << 20),
                (MAX_RANKS, 1 << 16, 1 << 30),
            ] {
                let shape = Shape { ranks, page_size, queue_depth, queue_memory, ..Shape::default() };
                let geometry = Geometry::new(shape, 5 << 20);
                let Geometry { members, team_counts, world_entry, world, teams, buffers, .. } = geometry;
                let TeamSpans { header, awaited, cpus, progress, slots, chunks } = world;
                let mut spans = vec![members, team_counts, world_entry, header, awaited, cpus, progress, slots, chunks];
                spans.extend([teams, buffers]);
                let some = || (0..ranks).filter(move |rank| rank % 100 < 3 || rank + 1 == ranks);
                for receiver in some() {
                    spans.extend(some().map(|sender| geometry.transfers(sender, receiver)));
                }
                for receiver in some() {
                    for kind in KINDS {
                        spans.extend(some().map(|sender| geometry.ring(sender, receiver, kind)));
                    }
                }
                for pool in some().flat_map(|rank| [Kind::Plain, Kind::Reply].map(|kind| geometry.pool(rank, kind))) {
                    assert_eq!((pool.pages.offset % page_size, pool.pages.len % page_size), (0, 0));
                    assert!(pool.pages.len >= 4 * MAX_PAYLOAD);
                    assert_eq!(pool.marks.len / 4, pool.pages.len / page_size);
                    spans.extend([pool.marks, pool.pages]);
                }
                assert!(spans.iter().all(|span| span.offset % 128 == 0));
                assert!(spans.windows(2).all(|pair| pair[0].end() <= pair[1].offset));
                assert_eq!(spans.last().unwrap().end(), geometry.len());
                assert_eq!((geometry.len() % page_size, geometry.reserved_len() % page_size), (0, 0));
            }
        }
    }
}
