//! Reading a job's segment.

use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicU32, AtomicU64};

use super::collectives::{Board, Collective};
use super::{Process, Sighting, State, Trouble};
use crate::os::look::ReadOnly;
use crate::os::page_size;
use crate::os::processes::Pid;
use crate::pages::allocator::pages_lent;
use crate::segment::geometry::{Geometry, QUEUE_DEPTH_LIMITS, QUEUE_MEMORY_LIMITS, Shape, working_set_in};
use crate::segment::join::JOINING;
use crate::segment::layout::{Header, KINDS, Kind, MAGIC, MAX_RANKS, Member, RingControl, VERSION};
use crate::segment::waits::{Reason, WaitNote};
use crate::{Error, Result, Status};

pub struct Job {
    pub ranks: Vec<Rank>,
    pub queue_depth: usize,
    pub page_size: usize,
    /// The earliest that a living rank is in, and that some rank has not reached.
    pub collective: Option<Collective>,
    file: ReadOnly,
    geometry: Geometry,
}

pub struct Rank {
    pub state: State,
    /// `None` until it has arrived.
    pub process: Option<Process>,
    /// One for each sleeping thread.
    pub waits: Vec<Waiting>,
    /// How many collectives it has entered.
    pub collectives: u64,
}

pub struct Waiting {
    /// `None` while it joins.
    pub reason: Option<Reason>,
    /// Empty if any will do.
    pub ranks: Vec<usize>,
    /// How many more the wait names.
    pub more: usize,
}

/// A ring that has been used.
pub struct Queue {
    pub from: usize,
    pub to: usize,
    pub kind: Kind,
    pub sent: u64,
    pub received: u64,
    pub pushed_back: u64,
}

/// A rank's payload pages.
#[derive(Default)]
pub struct Pool {
    /// Those that receivers have not given back.
    pub pages_in_use: usize,
    pub pages: usize,
}

impl Job {
    pub fn read(sighting: &Sighting) -> Result<Self, Trouble> {
        let file = sighting.open()?;
        let header = file.one::<Header>(0)?;
        let geometry = Geometry::new(shape_of(&header)?, working_set_in(&header)?);
        if geometry.len() > file.len() {
            return Err(Error::Damaged("its file is too short").into());
        }
        let Shape { ranks: size, queue_depth, page_size, .. } = geometry.shape;
        let members = file.array::<Member>(geometry.members.offset, size)?;
        let board = Board::read(&file, &geometry)?;
        let is_joining = header.start.load(Relaxed) == JOINING;
        let absent: Vec<_> = (0..size).filter(|&rank| members[rank].status().is_none()).collect();

        let describe = |(rank, member): (usize, &Member)| {
            let given = Process::unseen(member.pid.load(Relaxed));
            let (state, process, waits) = match member.status() {
                None => (State::Absent, None, Vec::new()),
                Some(Status::Left) => (State::Left, Some(given), Vec::new()),
                Some(Status::Died) => (State::Dead, Some(given), Vec::new()),
                Some(Status::Alive) => {
                    // The kernel names the lock's holder as this PID namespace does.
                    let process = file.lock_at(rank).flatten().map_or(given, |pid| Process::seen(Pid(pid)));
                    let joining = is_joining.then(|| Waiting { reason: None, ranks: absent.clone(), more: 0 });
                    let sleeping = member.waits.iter().filter_map(|word| waiting(word, rank, size, &board));
                    let waits: Vec<_> = joining.into_iter().chain(sleeping).collect();
                    (State::of_living(&process, !waits.is_empty()), Some(process), waits)
                }
            };
            Rank { state, process, waits, collectives: board.entered(rank) }
        };
        let ranks: Vec<_> = members.iter().enumerate().map(describe).collect();
        let open = (0..size).filter(|&rank| ranks[rank].state.is_alive()).filter_map(|rank| board.unfinished(rank));
        let collective = open.filter(|open| !open.missing.is_empty()).min_by_key(|open| open.number);
        Ok(Self { ranks, queue_depth, page_size, collective, file, geometry })
    }

    pub fn queues(&self) -> Result<Vec<Queue>> {
        let (size, mut next_data, mut queues) = (self.ranks.len(), 0, Vec::new());
        // In the file's order, so that the millions of unused rings of a large job cost no call each.
        for (to, kind) in (0..size).flat_map(|to| KINDS.map(|kind| (to, kind))) {
            for from in 0..size {
                let offset = self.geometry.ring(from, to, kind).offset;
                if next_data < offset {
                    next_data = self.file.next_data(offset);
                }
                if next_data > offset {
                    continue;
                }
                let RingControl { sender, receiver } = self.file.one(offset)?;
                let (sent, pushed_back) = (sender.messages.into_inner(), sender.pushed_back.into_inner());
                if sent != 0 || pushed_back != 0 {
                    let received = receiver.messages.into_inner().min(sent);
                    queues.push(Queue { from, to, kind, sent, received, pushed_back });
                }
            }
        }
        queues.sort_by_key(|queue| (queue.from, queue.to, queue.kind));
        Ok(queues)
    }

    pub fn pool(&self, rank: usize) -> Result<Pool> {
        let mut pool = Pool::default();
        for spans in [Kind::Plain, Kind::Reply].map(|kind| self.geometry.pool(rank, kind)) {
            let marks = self.file.array::<AtomicU32>(spans.marks.offset, spans.marks.len / size_of::<u32>())?;
            pool.pages_in_use += marks.iter().map(pages_lent).sum::<usize>();
            pool.pages += marks.len();
        }
        Ok(pool)
    }
}

fn waiting(word: &AtomicU64, rank: usize, size: usize, board: &Board) -> Option<Waiting> {
    let (reason, mut ranks, more) = WaitNote(word.load(Relaxed)).unpack()?;
    // Only the world's board is read. In any other team a wait names its ranks itself.
    if reason == Reason::Collective && ranks.is_empty() {
        ranks = board.awaited_by(rank);
    }
    ranks.retain(|&other| other < size);
    Some(Waiting { reason: Some(reason), ranks, more })
}

fn shape_of(header: &Header) -> Result<Shape, Trouble> {
    match (header.magic.load(Relaxed), header.version.load(Relaxed)) {
        (MAGIC, VERSION) => {}
        (MAGIC, theirs) => return Err(Trouble::Version { ours: VERSION, theirs }),
        _ => return Err(Error::Damaged("its header is not a job's").into()),
    }
    let within = |word: &AtomicU64, (least, most): (usize, usize)| {
        let value = Some(word.load(Relaxed) as usize).filter(|value| (least..=most).contains(value));
        value.ok_or(Error::Damaged("its header has a number out of range"))
    };
    Ok(Shape {
        ranks: within(&header.ranks, (1, MAX_RANKS))?,
        page_size: within(&header.page_size, (page_size(), page_size()))?,
        queue_depth: within(&header.queue_depth, QUEUE_DEPTH_LIMITS)?,
        queue_memory: within(&header.queue_memory, QUEUE_MEMORY_LIMITS)?,
        ..Shape::default()
    })
}
