//! One rank's place in its team's sequence of collectives, and the moves that they all consist of.
//!
//! No move waits. One that cannot be made yet returns false, and notes whose step it needs.

use super::board::{Awaited, Board};
use super::call::{self, Call};
use super::chunks::{self, Chunks, Lap};
use super::shared::SharedTeam;
use crate::error::list_ranks;
use crate::os::atomic::Ordering::{Acquire, Relaxed, Release};
use crate::os::copy::{copy_bytes, copy_bytes_inline};
use crate::os::cpu::{pause, prefetch_for_writing};
use crate::os::thread::current_cpu;
use crate::progress::Step;
use crate::segment::layout::{SLOTS, Slot};
use crate::sync::backoff::{SPIN_NANOS, spinning_pays};
use crate::sync::biased::Guard;
use crate::{Error, Result};

pub struct Sequence {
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
    /// Why this rank stopped half way through a collective.
    gave_up: Option<Error>,
    chunks: Chunks,
}

impl Sequence {
    pub fn new(chunks: Chunks) -> Self {
        let (call, gave_up) = (Call::default(), None);
        Self { number: 0, call, history: 0, is_checked: false, all_finished: 0, in_barrier: false, gave_up, chunks }
    }
}

/// One thread's hold on the rank's collectives.
pub struct TeamGuard<'a> {
    team: &'a SharedTeam,
    state: Guard<'a, Sequence>,
    awaited: Awaited,
}

/// How far a rank has got in seeing the others arrive.
#[derive(Clone, Copy)]
pub struct Arrivals {
    /// The ranks that are known to have posted.
    seen: usize,
    may_linger: bool,
    have_agreed: bool,
}

impl Arrivals {
    /// `may_linger` is for a crowded job, unless a barrier is only tried.
    #[inline(always)]
    pub fn new(may_linger: bool) -> Self {
        Self { seen: 0, may_linger, have_agreed: false }
    }
}

impl<'a> TeamGuard<'a> {
    #[inline(always)]
    pub fn new(team: &'a SharedTeam, state: Guard<'a, Sequence>) -> Self {
        Self { team, state, awaited: Awaited::Everyone }
    }

    #[inline(always)]
    pub fn team(&self) -> &'a SharedTeam {
        self.team
    }

    #[inline(always)]
    fn board(&self) -> &'a Board {
        self.team.board()
    }

    #[inline(always)]
    pub fn rank(&self) -> usize {
        self.board().rank
    }

    #[inline(always)]
    pub fn size(&self) -> usize {
        self.board().size()
    }

    /// The last collective posted, and whose step the last move that failed needs.
    #[inline(always)]
    pub fn awaited(&self) -> (u64, Awaited) {
        (self.state.number, self.awaited)
    }

    /// For a collective that could go on in two ways, and needs the first more.
    pub fn await_again(&mut self, awaited: Awaited) {
        self.awaited = awaited;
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
        self.team.check_not_revoked()?;
        self.check_has_not_given_up()
    }

    #[inline(always)]
    pub fn check_has_not_given_up(&self) -> Result<()> {
        self.state.gave_up.as_ref().map_or(Ok(()), |cause| Err(cause.clone()))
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
            let finished = self.board().progress.iter().map(|progress| progress.read.finished.load(Acquire));
            self.state.all_finished = finished.min().unwrap_or(0).min(self.state.number);
        }
        are_free
    }

    fn have_all_read(&mut self, number: u64, chunks: u64) -> bool {
        // The rank that was behind last time probably still is.
        let first = if let Awaited::Rank(rank) = self.awaited { rank } else { 0 };
        let behind = (first..self.size()).chain(0..first).find(|&rank| !self.board().has_read(rank, number, chunks));
        behind.inspect(|&rank| self.awaited = Awaited::Rank(rank)).is_none()
    }

    #[inline(always)]
    pub fn post(&mut self, call: Call) {
        let (board, state) = (self.team.board(), &mut *self.state);
        let (number, history) =
            (state.number + 1, if state.is_checked { 0 } else { state.call.fold_into(state.history) });
        let slot = &board.row(number)[board.rank];
        call.write(slot, history);
        board.post(slot, number);
        // The rank that last read the slot after next still has its line.
        prefetch_for_writing(&board.row(number + 2)[board.rank]);
        (state.number, state.call, state.history, state.is_checked) = (number, call, history, false);
    }

    /// The step of a call with bad arguments, which keeps its rank from falling one collective behind.
    #[cold]
    pub fn post_refusal(&mut self) -> Step<()> {
        self.has_free_slots().then(|| self.post(Call::refused())).into()
    }

    /// Data that takes chunks follows through `try_write_chunk`.
    #[inline(always)]
    pub fn post_with_data(&mut self, call: Call, data: &[u8]) {
        if chunks::count_for(data.len()) != 0 {
            return self.post_with_chunks(call);
        }
        chunks::fill_slot(&self.board().row(self.state.number + 1)[self.rank()], data);
        self.post(call);
    }

    /// The chunks that have been written for it already need no publishing, which saves their readers a line.
    pub fn post_with_chunks(&mut self, call: Call) {
        let slot = &self.board().row(self.state.number + 1)[self.rank()];
        self.state.chunks.refer_to(slot);
        self.post(call);
    }

    /// As `post_with_data`, for a rank that will read nothing. It may never wait, so it looks for trouble first.
    #[inline(always)]
    pub fn post_as_root(&mut self, call: Call, data: &[u8]) -> Result<()> {
        let (team, next) = (self.team, self.state.number + 1);
        if let Some(error) = team.is_alarmed().then(|| team.why_stuck(next, Awaited::Everyone)).flatten() {
            return Err(error);
        }
        // Finishing first keeps two ranks that both claim to be the root from waiting for each other.
        self.board().finish(next);
        self.post_with_data(call, data);
        Ok(())
    }

    /// Whether `root` has posted. Fails if it has posted another call than this rank.
    #[inline(always)]
    pub fn has_root_posted(&mut self, root: usize) -> Result<bool> {
        let (board, number) = (self.team.board(), self.state.number);
        if !board.has_posted(root, number) {
            self.awaited = Awaited::Rank(root);
            return Ok(false);
        }
        let (ours, theirs) = (self.state.call, Call::read(&board.row(number)[root]));
        if ours == theirs {
            Ok(true)
        } else {
            Err(ours.mismatch(board.job_ranks[board.rank], theirs, board.job_ranks[root]))
        }
    }

    #[inline(always)]
    pub fn has_everyone_posted(&mut self, arrivals: &mut Arrivals) -> bool {
        let (board, number) = (self.team.board(), self.state.number);
        let is_complete = board.is_complete(board.row(number), number, &mut arrivals.seen)
            || (arrivals.may_linger && linger(board, number, arrivals));
        if is_complete {
            self.state.all_finished = number - 1;
        } else {
            self.awaited = Awaited::Everyone;
        }
        is_complete
    }

    /// Whether everyone has posted. Fails if not the same call.
    #[inline(always)]
    pub fn has_met_all(&mut self, arrivals: &mut Arrivals) -> Result<bool> {
        if !arrivals.have_agreed && self.has_everyone_posted(arrivals) {
            self.agreed_call()?;
            arrivals.have_agreed = true;
        }
        Ok(arrivals.have_agreed)
    }

    /// The call that everyone has posted. If every rank asks, all learn the same and start a clean history.
    #[inline(always)]
    pub fn agreed_call(&mut self) -> Result<Call> {
        let Sequence { number, call, history, .. } = *self.state;
        let (row, own_rank) = (self.board().row(number), self.rank());
        let mut others = row.iter().enumerate().filter(|&(rank, _)| rank != own_rank);
        if others.all(|(_, slot)| Call::read(slot) == call && slot.history.load(Relaxed) == history) {
            self.state.is_checked = true;
            return Ok(call);
        }
        let agreed = call::agreed(row, &self.board().job_ranks);
        self.state.is_checked = agreed.is_ok() || row.iter().all(|slot| Call::read(slot).reads_all());
        agreed
    }

    /// Comes before a collective's first use of chunks.
    #[inline(always)]
    pub fn choose_lap(&mut self, lap: Lap) {
        self.state.chunks.choose(lap);
    }

    /// Whether this rank's next `count` chunks are free.
    pub fn has_free_chunks(&mut self, count: usize) -> bool {
        let (number, read) = self.state.chunks.next_were_used_for(count);
        number <= self.state.all_finished || self.have_all_read(number, read)
    }

    /// Takes a free chunk for `len` bytes, until every rank has read as far as `read` in the collective.
    pub fn take_chunk(&mut self, len: usize, read: usize, has_posted: bool) -> Result<u64> {
        let number = self.state.number + u64::from(!has_posted);
        self.state.chunks.take(len, (number, read as u64))
    }

    #[inline(always)]
    pub fn chunks(&self) -> &Chunks {
        &self.state.chunks
    }

    pub fn publish_chunks(&mut self) {
        self.state.chunks.publish(self.team.board());
    }

    /// Writes chunk `index` of `data`, if every rank has read what it would overwrite.
    pub fn try_write_chunk(&mut self, data: &[u8], index: usize) -> Result<bool> {
        if !self.has_free_chunks(1) {
            return Ok(false);
        }
        let bytes = &data[chunks::range_of(index, data.len())];
        let chunk = self.take_chunk(bytes.len(), index + 1, true)?;
        self.chunks().write(chunk, 0, bytes);
        self.publish_chunks();
        Ok(true)
    }

    /// What `source` has posted for this rank's collective.
    #[inline(always)]
    pub fn slot_of(&self, source: usize) -> &'a Slot {
        &self.board().row(self.state.number)[source]
    }

    /// Chunk `index` of what `source` has posted, if it has been written.
    pub fn find_chunk(&mut self, source: usize, index: usize) -> Option<u64> {
        let chunk = chunks::find(self.board(), source, self.slot_of(source), index);
        if chunk.is_none() {
            self.awaited = Awaited::Rank(source);
        }
        chunk
    }

    /// Copies that chunk to its place in `data`.
    pub fn try_read_chunk(&mut self, source: usize, index: usize, data: &mut [u8]) -> bool {
        let (range, Some(chunk)) = (chunks::range_of(index, data.len()), self.find_chunk(source, index)) else {
            return false;
        };
        copy_bytes(&mut data[range.clone()], self.chunks().bytes(source, chunk, 0..range.len()));
        true
    }

    /// Says that this rank's part of a reduction's result is in its chunks, up to `chunk`.
    pub fn publish_folded(&mut self, chunk: u64) {
        // Pairs with `has_folded`.
        self.board().progress[self.rank()].folded.store(chunk.wrapping_add(1), Release);
        self.board().announce(None);
    }

    pub fn has_folded(&mut self, source: usize, chunk: u64) -> bool {
        let has_folded = self.board().progress[source].folded.load(Acquire) > chunk;
        if !has_folded {
            self.awaited = Awaited::Rank(source);
        }
        has_folded
    }

    /// Copies what `source` has posted, which takes no chunks.
    #[inline(always)]
    pub fn read_slot(&self, source: usize, data: &mut [u8]) {
        copy_bytes_inline(data, &self.slot_bytes(source)[..data.len()]);
    }

    #[inline(always)]
    pub fn slot_bytes(&self, source: usize) -> &[u8] {
        self.chunks().in_slot(self.slot_of(source))
    }

    /// Lets every writer reuse the first `count` chunks of this collective, or those of that many rounds.
    pub fn count_chunks_read(&mut self, count: usize) {
        // Pairs with `Board::has_read`.
        self.board().progress[self.rank()].read.chunks.store(count as u64, Release);
        self.board().announce(None);
    }

    /// Ends this rank's part. After a barrier, a root that has run far ahead is left to be woken by this rank's next post.
    #[inline(always)]
    pub fn finish(&mut self, may_be_awaited: bool) {
        self.board().finish(self.state.number);
        if may_be_awaited {
            self.board().announce(None);
        }
    }

    /// The ranks of the job whose step the last move that failed needs.
    pub fn awaited_ranks(&self) -> Vec<usize> {
        let is_awaited = |&rank: &usize| match self.awaited {
            Awaited::Everyone => !self.board().has_posted(rank, self.state.number),
            Awaited::Rank(awaited) => rank == awaited,
        };
        (0..self.size()).filter(is_awaited).map(|rank| self.board().job_ranks[rank]).collect()
    }

    /// Gives the error of a wait its true cause, or its details.
    #[cold]
    pub fn explain(&self, error: Error) -> Error {
        let (board, Sequence { number, call, .. }) = (self.board(), &*self.state);
        match (error, self.team.quitter()) {
            // A mismatch promises that ranks can agree again.
            (Error::Mismatch(_), Some(rank)) => Error::Abandoned { rank },
            (Error::TimedOut, _) => {
                let ranks = list_ranks(&self.awaited_ranks());
                match board.progress[board.rank].read.finished.load(Relaxed) < *number {
                    true => Error::timed_out(format_args!("{call} waited for {ranks}")),
                    false => Error::timed_out(format_args!("a collective waited for {ranks} to catch up")),
                }
            }
            (error, _) => error,
        }
    }

    /// Ends the team's collectives: others may be waiting for data that will now never come.
    #[cold]
    pub fn give_up(&mut self, cause: Error) {
        self.team.quit_for(if let Error::Abandoned { rank } = cause { rank } else { self.team.job_rank() });
        self.state.gave_up = Some(cause);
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
