//! What a channel is created with, and where its parts then lie.

use std::fmt;
use std::sync::atomic::Ordering::Relaxed;

use super::format::{Header, INDEX_BITS, MAGIC, MAX_MEMBERS, Place, Record, Role, TypeRecord, VERSION};
use super::record::Claim;
use crate::error::HEADER_LENGTH;
use crate::gpu::table::{pack_text, read_text, write_text};
use crate::store::format::MAX_ALIGN;
use crate::{Error, Result};

const MAX_CAPACITY: usize = 1 << (INDEX_BITS - 2);
const MAX_MEMORY: usize = 1 << 40;
/// Samples never share a cache line.
pub const LEAST_ALIGN: usize = 64;
/// As `cudaMalloc` aligns.
pub const LEAST_GPU_ALIGN: usize = 256;
/// What a sample on a GPU can have on the host.
pub const HEADER_ROOM: usize = 256;
/// Besides the backlog, there are records for at least 2,048 samples that are being filled or read.
const LEAST_RECORDS: usize = 4096;
/// Parts start at multiples of this, whatever the size of a page.
pub const PART_ALIGN: usize = MAX_ALIGN;
/// A topic that drops counts its memory in this many zones. The largest sample fills one.
pub const ZONES: usize = 8;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Kind {
    Topic = 1,
    WorkQueue = 2,
    Service = 3,
}

impl Kind {
    pub fn of(role: Role) -> Self {
        match role {
            Role::Publisher | Role::Subscriber => Self::Topic,
            Role::Producer | Role::Worker => Self::WorkQueue,
            Role::Client | Role::Server => Self::Service,
        }
    }

    /// A service has a second for its answers, so that calls cannot use up their memory.
    pub fn pools(self) -> usize {
        if self == Self::Service { 2 } else { 1 }
    }

    pub fn name(self) -> &'static str {
        match self {
            Self::Topic => "topic",
            Self::WorkQueue => "work queue",
            Self::Service => "service",
        }
    }
}

/// The type of a channel's samples.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Shape {
    pub name: Box<[u8]>,
    pub size: usize,
    pub align: usize,
    pub is_slice: bool,
}

impl Shape {
    #[inline(always)]
    pub fn fits(&self, len: usize) -> bool {
        len == self.size || (self.is_slice && (self.size == 1 || len.is_multiple_of(self.size)))
    }

    fn write(&self, record: &TypeRecord) {
        let numbers = [self.size, self.align, self.is_slice.into(), self.name.len()];
        for (word, number) in [&record.size, &record.align, &record.is_slice, &record.name_len].iter().zip(numbers) {
            word.store(number as u64, Relaxed);
        }
        for (word, letters) in record.name.iter().zip(self.name.chunks(8)) {
            word.store(u64::from_ne_bytes(std::array::from_fn(|at| letters.get(at).copied().unwrap_or(0))), Relaxed);
        }
    }

    fn read(record: &TypeRecord) -> Self {
        let [size, align, is_slice, name_len] =
            [&record.size, &record.align, &record.is_slice, &record.name_len].map(|word| word.load(Relaxed) as usize);
        let name = record.name.iter().flat_map(|word| word.load(Relaxed).to_ne_bytes()).take(name_len).collect();
        Self { name, size, align, is_slice: is_slice != 0 }
    }
}

impl fmt::Display for Shape {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (name, (open, close)) =
            (String::from_utf8_lossy(&self.name), if self.is_slice { ("[", "]") } else { ("", "") });
        write!(formatter, "{open}{}{close} (size {}, alignment {})", name.escape_debug(), self.size, self.align)
    }
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Settings {
    pub kind: Kind,
    pub capacity: usize,
    pub memory: usize,
    pub align: usize,
    pub history: usize,
    pub drops: bool,
    pub retries: u32,
    pub group: Option<u32>,
    /// The name of the GPU that the samples are on.
    pub gpu: Option<String>,
    /// Of samples or calls, and of answers.
    pub shapes: [Shape; 2],
}

impl Settings {
    pub fn check(&self) -> Result<()> {
        let refuse = |is_right: bool, name, value: usize, expected| match is_right {
            true => Ok(()),
            false => Err(Error::setting(name, value, expected)),
        };
        refuse(self.capacity != 0, "the channel's capacity", 0, "1 or more")?;
        refuse(self.memory != 0, "the channel's memory", 0, "1 or more bytes")?;
        refuse(self.align.is_power_of_two(), "the channel's alignment", self.align, "a power of two")?;
        // Where no capacity was given, it is the history.
        Error::at_most("the topic's history", self.history, self.capacity.min(MAX_CAPACITY))?;
        Error::at_most("the channel's capacity", self.capacity, MAX_CAPACITY)?;
        Error::at_most("the channel's memory", self.memory, MAX_MEMORY)?;
        Error::at_most("the channel's alignment", self.align, MAX_ALIGN)?;
        Error::at_most("the number of retries", self.retries as usize, Claim::MAX_RETRIES as usize)?;
        for shape in self.shapes.iter().filter(|_| self.gpu.is_some()) {
            Error::at_most(HEADER_LENGTH, shape.size.max(shape.align), HEADER_ROOM)?;
        }
        let is_whole = |shape: &Shape| shape.align <= self.align && (shape.size != 0 || !shape.is_slice);
        let wrong = self.shapes.iter().find(|shape| !is_whole(shape));
        wrong.map_or(Ok(()), |shape| {
            Err(Error::setting("the samples' type", shape.to_string(), "values that take room"))
        })
    }

    fn words(&self) -> [usize; 8] {
        let Self { kind, capacity, memory, align, history, drops, retries, group, .. } = *self;
        let group = group.map_or(0, |group| group as usize + 1);
        [kind as usize, capacity, memory, align, history, drops.into(), retries as usize, group]
    }

    pub fn write(&self, header: &Header) {
        header.magic.store(MAGIC, Relaxed);
        header.version.store(VERSION, Relaxed);
        header.settings.iter().zip(self.words()).for_each(|(word, value)| word.store(value as u64, Relaxed));
        header.types.iter().zip(&self.shapes).for_each(|(record, shape)| shape.write(record));
        write_text(&header.gpu, &pack_text(self.gpu.as_deref().unwrap_or_default()));
    }

    /// Checks a header, of which only the first two words mean anything in other versions.
    pub fn read(header: &Header, len: usize) -> Result<Self> {
        const DAMAGED: Error = Error::Damaged("a channel's header is wrong");
        match (header.magic.load(Relaxed), header.version.load(Relaxed)) {
            (MAGIC, VERSION) => {}
            (MAGIC, theirs) => {
                return Err(Error::conflict("the layout's version", VERSION, theirs));
            }
            _ => return Err(DAMAGED),
        }
        let [kind, capacity, memory, align, history, drops, retries, group] =
            header.settings.each_ref().map(|word| word.load(Relaxed) as usize);
        let kind = [Kind::Topic, Kind::WorkQueue, Kind::Service].into_iter().find(|&known| known as usize == kind);
        let settings = Self {
            kind: kind.ok_or(DAMAGED)?,
            capacity,
            memory,
            align,
            history,
            drops: drops != 0,
            retries: retries as u32,
            group: group.checked_sub(1).map(|group| group as u32),
            gpu: Some(read_text(&header.gpu)).filter(|name| !name.is_empty()),
            shapes: header.types.each_ref().map(Shape::read),
        };
        (settings.check().is_ok() && Plan::new(&settings).len == len).then_some(settings).ok_or(DAMAGED)
    }
}

/// The header, the places and the log's slots are followed by each pool's extents, records and arena. If the arenas are on
/// a GPU, each record's header takes their place.
#[derive(Debug, Clone, Copy)]
pub struct Plan {
    /// Of each pool, and also the number of slots.
    pub records: usize,
    /// Extents count in units of 2 to this power.
    pub unit_bits: u32,
    /// Of each arena.
    pub units: u32,
    /// The length of the largest sample.
    pub largest: usize,
    /// The same for what a sample has on the host, and for all of a pool's samples.
    pub largest_on_host: usize,
    pub host_arena_len: usize,
    pub is_on_gpu: bool,
    pub len: usize,
}

impl Plan {
    pub const PLACES: usize = size_of::<Header>();
    pub const SLOTS: usize = (Self::PLACES + MAX_MEMBERS * size_of::<Place>()).next_multiple_of(PART_ALIGN);

    pub fn new(settings: &Settings) -> Self {
        let (pools, records) = (settings.kind.pools(), (2 * settings.capacity).next_power_of_two().max(LEAST_RECORDS));
        let unit = settings.align.max(LEAST_ALIGN).max(settings.memory.next_power_of_two() >> 31);
        let arena = settings.memory.div_ceil(pools).next_multiple_of(PART_ALIGN.max(ZONES * unit));
        let largest = match settings.kind {
            Kind::Topic if settings.drops => arena / ZONES,
            Kind::Service => arena / 2,
            _ => arena,
        };
        let (unit_bits, units, is_on_gpu) = (unit.ilog2(), (arena / unit) as u32, settings.gpu.is_some());
        let (largest_on_host, host_arena_len) =
            if is_on_gpu { (HEADER_ROOM, records * HEADER_ROOM) } else { (largest, arena) };
        let plan = Self { records, unit_bits, units, largest, largest_on_host, host_arena_len, is_on_gpu, len: 0 };
        Self { len: plan.extents(pools), ..plan }
    }

    pub fn arena_len(&self) -> usize {
        (self.units as usize) << self.unit_bits
    }

    pub fn extents(&self, pool: usize) -> usize {
        Self::SLOTS + 8 * self.records + pool * ((8 + size_of::<Record>()) * self.records + self.host_arena_len)
    }

    pub fn records(&self, pool: usize) -> usize {
        self.extents(pool) + 8 * self.records
    }

    pub fn arena(&self, pool: usize) -> usize {
        self.records(pool) + size_of::<Record>() * self.records
    }

    #[inline(always)]
    pub fn units_for(&self, len: usize) -> u32 {
        ((len + (1 << self.unit_bits) - 1) >> self.unit_bits) as u32
    }
}
