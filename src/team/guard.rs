//! One rank's place in its team's sequence of collectives, and the moves that they all consist of.
//!
//! No move waits. One that cannot be made yet returns false, and notes whose step it needs.

use std::sync::Arc;

use super::board::{Awaited, Board};
use super::call::{self, Call};
use super::chunks::{self, Chunks};
use crate::error::list_ranks;
use crate::os::atomic::Ordering::{Acquire, Relaxed, Release};
use crate::os::cpu::{pause, prefetch_for_writing};
use crate::os::thread::current_cpu;
use crate::segment::layout::SLOTS;
use crate::segment::life::Status;
use crate::segment::seat::Seat;
use crate::sync::backoff::{SPIN_NANOS, spinning_pays};
use crate::sync::biased::{Guard, Lock};
use crate::{Error, Result};

pub struct Team {
    seat: Arc<Seat>,
    board: Board,
    state: Lock<State>,
}

struct State {
    /// The last collective that this rank has posted.
    number: u64,
    /// What it posted: its call, and a hash of the earlier ones that not everyone has checked.
    call: Call,
    history: u64,
    /// Whether everyone has checked that call too.
    is_checked: bool,
    /// Every rank is known to have finished this collective.
    all_finished: u64,
    /// A barrier has been posted, and has not been seen complete.
    in_barrier: bool,
    /// Why this rank stopped half way through a broadcast or an exchange.
    gave_up: Option<Error>,
    chunks: Chunks,
}

impl Team {
    pub fn new(seat: &Arc<Seat>) -> Self {
        let segment = seat.segment();
        let geometry = &segment.geometry;
        let board = Board {
            rank: seat.rank(),
            header: segment.region(geometry.team).view(0),
            members: segment.members.clone(),
            awaited: segment.array(geometry.awaited),
            cpus: segment.array(geometry.cpus),
            progress: segment.array(geometry.progress),
            slots: segment.array(geometry.slots),
        };
        let state = State {
            number: 0,
            call: Call::default(),
            history: 0,
            is_checked: false,
            all_finished: 0,
            in_barrier: false,
            gave_up: None,
            chunks: Chunks::new(segment),
        };
        Self { seat: seat.clone(), board, state: seat.new_lock(state) }
    }

    #[inline(always)]
    pub fn enter(&self) -> Result<TeamGuard<'_>> {
        let busy = || Error::Misuse("this rank is already in a collective; call them one at a time");
        Ok(TeamGuard { team: self, state: self.state.try_lock().ok_or_else(busy)?, awaited: Awaited::Everyone })
    }

    pub fn board(&self) -> &Board {
        &self.board
    }

    /// Why collective `number` cannot complete, if it has not.
    #[cold]
    pub fn why_stuck(&self, number: u64, awaited: Awaited) -> Option<Error> {
        let board = &self.board;
        let ranks = || board.members.iter().enumerate().map(|(rank, member)| (rank, member.status()));
        let died = ranks().find(|&(_, status)| status == Some(Status::Died)).map(|(rank, _)| Error::Died { rank });
        // One that has posted has done its part of a barrier.
        let is_needed = |rank: usize| awaited == Awaited::Rank(rank) || !board.has_posted(rank, number);
        let left = || ranks().find(|&(rank, status)| status == Some(Status::Left) && is_needed(rank));
        let quitter = || (board.header.quitter.load(Acquire) as usize).checked_sub(1);
        died.or_else(|| left().map(|(rank, _)| Error::Left { rank }))
            .or_else(|| quitter().map(|rank| Error::Abandoned { rank }))
    }
}

/// One thread's hold on the rank's collectives.
pub struct TeamGuard<'a> {
    team: &'a Team,
    state: Guard<'a, State>,
    awaited: Awaited,
}

/// How far a rank has got in seeing the others arrive.
pub struct Arrivals {
    /// The ranks that are known to have posted.
    seen: usize,
    may_linger: bool,
}

impl Arrivals {
    /// `may_linger` is for a crowded job, in a call that may wait.
    #[inline(always)]
    pub fn new(may_linger: bool) -> Self {
        Self { seen: 0, may_linger }
    }
}

impl<'a> TeamGuard<'a> {
    #[inline(always)]
    pub fn team(&self) -> &'a Team {
        self.team
    }

    #[inline(always)]
    pub fn rank(&self) -> usize {
        self.team.board.rank
    }

    #[inline(always)]
    pub fn size(&self) -> usize {
        self.team.board.members.len()
    }

    /// The last collective posted, and whose step the last move that failed needs.
    #[inline(always)]
    pub fn awaited(&self) -> (u64, Awaited) {
        (self.state.number, self.awaited)
    }

    #[inline(always)]
    pub fn is_in_barrier(&self) -> bool {
        self.state.in_barrier
    }

    #[inline(always)]
    pub fn set_in_barrier(&mut self, in_barrier: bool) {
        self.state.in_barrier = in_barrier;
    }

    #[inline(always)]
    pub fn check_may_start(&self) -> Result<()> {
        if self.state.in_barrier {
            let open = Error::Misuse("a barrier is still open; finish it with barrier_wait first");
            return Err(self.team.why_stuck(self.state.number, Awaited::Everyone).unwrap_or(open));
        }
        self.state.gave_up.clone().map_or(Ok(()), Err)
    }

    /// Whether the slots of the next two collectives are free. A barrier after the next need then not wait to post.
    #[inline(always)]
    pub fn has_free_slots(&mut self) -> bool {
        let needed = (self.state.number + 2).saturating_sub(SLOTS as u64);
        self.state.all_finished >= needed || self.find_free_slots(needed)
    }

    fn find_free_slots(&mut self, needed: u64) -> bool {
        let are_free = self.have_all_read(needed, u64::MAX);
        if are_free {
            let finished = self.team.board.progress.iter().map(|progress| progress.read.finished.load(Acquire));
            self.state.all_finished = finished.min().unwrap_or(0).min(self.state.number);
        }
        are_free
    }

    fn have_all_read(&mut self, number: u64, chunks: u64) -> bool {
        // The rank that was behind last time probably still is.
        let first = if let Awaited::Rank(rank) = self.awaited { rank } else { 0 };
        let behind = (first..self.size()).chain(0..first).find(|&rank| !self.team.board.has_read(rank, number, chunks));
        behind.inspect(|&rank| self.awaited = Awaited::Rank(rank)).is_none()
    }

    #[inline(always)]
    pub fn post(&mut self, call: Call) {
        let (board, state) = (&self.team.board, &mut *self.state);
        let (number, history) =
            (state.number + 1, if state.is_checked { 0 } else { state.call.fold_into(state.history) });
        let slot = &board.row(number)[board.rank];
        call.write(slot, history);
        board.post(slot, number);
        // The rank that last read the slot after next still has its line.
        prefetch_for_writing(&board.row(number + 2)[board.rank]);
        (state.number, state.call, state.history, state.is_checked) = (number, call, history, false);
    }

    /// Data that takes chunks follows through `try_write_chunk`.
    #[inline(always)]
    pub fn post_with_data(&mut self, call: Call, data: &[u8]) {
        self.state.chunks.fill_slot(&self.team.board.row(self.state.number + 1)[self.rank()], data);
        self.post(call);
    }

    /// As `post_with_data`, for a rank that will read nothing. It may never wait, so it looks for trouble first.
    #[inline(always)]
    pub fn post_as_root(&mut self, call: Call, data: &[u8]) -> Result<()> {
        let (team, next) = (self.team, self.state.number + 1);
        if let Some(error) =
            (team.seat.segment().alarms() != 0).then(|| team.why_stuck(next, Awaited::Everyone)).flatten()
        {
            return Err(error);
        }
        // Finishing first keeps two ranks that both claim to be the root from waiting for each other.
        team.board.finish(next);
        self.post_with_data(call, data);
        Ok(())
    }

    /// Whether `root` has posted. Fails if it has posted another call than this rank.
    #[inline(always)]
    pub fn has_root_posted(&mut self, root: usize) -> Result<bool> {
        let (board, number) = (&self.team.board, self.state.number);
        if !board.has_posted(root, number) {
            self.awaited = Awaited::Rank(root);
            return Ok(false);
        }
        self.state.call.check(board.rank, Call::read(&board.row(number)[root]), root).map(|()| true)
    }

    #[inline(always)]
    pub fn has_everyone_posted(&mut self, arrivals: &mut Arrivals) -> bool {
        let (board, number) = (&self.team.board, self.state.number);
        let is_complete = board.is_complete(board.row(number), number, &mut arrivals.seen)
            || (arrivals.may_linger && linger(board, number, arrivals));
        if is_complete {
            self.state.all_finished = number - 1;
        } else {
            self.awaited = Awaited::Everyone;
        }
        is_complete
    }

    /// The call that everyone has posted. If every rank asks, all learn the same and start a clean history.
    #[inline(always)]
    pub fn agreed_call(&mut self) -> Result<Call> {
        let State { number, call, history, .. } = *self.state;
        let (row, own_rank) = (self.team.board.row(number), self.rank());
        let mut others = row.iter().enumerate().filter(|&(rank, _)| rank != own_rank);
        if others.all(|(_, slot)| Call::read(slot) == call && slot.history.load(Relaxed) == history) {
            self.state.is_checked = true;
            return Ok(call);
        }
        let agreed = call::agreed(row);
        self.state.is_checked = agreed.is_ok() || row.iter().all(|slot| Call::read(slot).reads_all());
        agreed
    }

    /// Writes chunk `index` of `data`, if every rank has read what it would overwrite.
    pub fn try_write_chunk(&mut self, data: &[u8], index: usize) -> Result<bool> {
        let (last_use, chunks) = self.state.chunks.next_was_used_for();
        if last_use > self.state.all_finished && !self.have_all_read(last_use, chunks) {
            return Ok(false);
        }
        let (number, bytes) = (self.state.number, &data[chunks::range_of(index, data.len())]);
        self.state.chunks.write(&self.team.board, number, index, bytes).map(|()| true)
    }

    /// Copies chunk `index` of what `source` has posted to its place in `data`, if it has been written.
    pub fn try_read_chunk(&mut self, source: usize, index: usize, data: &mut [u8]) -> bool {
        let (board, range) = (&self.team.board, chunks::range_of(index, data.len()));
        let slot = &board.row(self.state.number)[source];
        let has_read = self.state.chunks.try_read(board, source, slot, index, &mut data[range]);
        if !has_read {
            self.awaited = Awaited::Rank(source);
        }
        has_read
    }

    /// Copies what `source` has posted, which takes no chunks.
    #[inline(always)]
    pub fn read_slot(&self, source: usize, data: &mut [u8]) {
        chunks::read_slot(&self.team.board.row(self.state.number)[source], data);
    }

    /// Lets every writer reuse the first `count` chunks of this collective.
    pub fn count_chunks_read(&self, count: usize) {
        // Pairs with `Board::has_read`.
        self.team.board.progress[self.rank()].read.chunks.store(count as u64, Release);
        self.team.board.announce(None);
    }

    /// Ends this rank's part. After a barrier, a root that has run far ahead is left to be woken by this rank's next post.
    #[inline(always)]
    pub fn finish(&mut self, may_be_awaited: bool) {
        self.team.board.finish(self.state.number);
        if may_be_awaited {
            self.team.board.announce(None);
        }
    }

    /// Gives the error of a wait its true cause, or its details.
    #[cold]
    pub fn explain(&self, error: Error) -> Error {
        let (board, State { number, call, .. }) = (&self.team.board, &*self.state);
        match (error, (board.header.quitter.load(Acquire) as usize).checked_sub(1)) {
            // A mismatch promises that ranks can agree again.
            (Error::Mismatch(_), Some(rank)) => Error::Abandoned { rank },
            (Error::TimedOut, _) => {
                let is_awaited = |&rank: &usize| match self.awaited {
                    Awaited::Everyone => !board.has_posted(rank, *number),
                    Awaited::Rank(awaited) => rank == awaited,
                };
                let ranks = list_ranks(&Vec::from_iter((0..self.size()).filter(is_awaited)));
                match board.progress[board.rank].read.finished.load(Relaxed) < *number {
                    true => Error::timed_out(format_args!("{call} waited for {ranks}")),
                    false => {
                        Error::timed_out(format_args!("a broadcast or an exchange waited for {ranks} to catch up"))
                    }
                }
            }
            (error, _) => error,
        }
    }

    /// Ends the team's collectives: others may be waiting for data that will now never come.
    #[cold]
    pub fn give_up(&mut self, cause: Error) {
        self.state.gave_up = Some(cause);
        _ = self.team.board.header.quitter.compare_exchange(0, self.rank() as u32 + 1, Release, Relaxed);
        self.team.seat.segment().raise_alarm();
    }
}

/// In a crowded job, the last rank to arrive on a processor has nobody to yield to. It spins, once, for about as long
/// as a switch of processes takes, and is then the first to go on. Returns whether the collective is complete.
#[inline(never)]
fn linger(board: &Board, number: u64, arrivals: &mut Arrivals) -> bool {
    const GAP_NANOS: u32 = 24;
    if !spinning_pays() || !board.is_last_on(current_cpu(), number) {
        return false;
    }
    arrivals.may_linger = false;
    (0..SPIN_NANOS / GAP_NANOS)
        .inspect(|_| pause(GAP_NANOS))
        .any(|_| board.is_complete(board.row(number), number, &mut arrivals.seen))
}
