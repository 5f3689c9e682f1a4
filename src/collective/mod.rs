//! Barrier, broadcast and exchange.

pub mod board;
pub mod call;
mod transfer;

use board::{Awaited, Board};
use call::Call;
use transfer::Chunks;

use crate::net::lock::{Guard, Lock};
use crate::net::wait::{Idle, Serve};
use crate::net::{Net, local};
use crate::os::atomic::Ordering::{Acquire, Relaxed};
use crate::os::memory::Region;
use crate::os::prefetch::prefetch_for_writing;
use crate::os::thread::current_cpu;
use crate::segment::layout::SLOTS;
use crate::segment::life::Status;
use crate::segment::waits::{Reason, Wait};
use crate::{Deadline, Error, Result};

/// About 3 µs.
const LINGER_PAUSES: u32 = 128;

/// One rank's part in the collectives of a group.
pub struct Group {
    board: Board,
    /// Every rank's chunks.
    chunks: Region,
    state: Lock<State>,
}

#[derive(Default)]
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
    chunks: Chunks,
    /// Why this rank stopped half way through a broadcast or an exchange.
    gave_up: Option<Error>,
}

impl Group {
    pub fn new(net: &Net) -> Self {
        let segment = net.segment();
        let geometry = &segment.geometry;
        let board = Board {
            rank: net.rank(),
            header: segment.region(geometry.group).view(0),
            members: segment.members.clone(),
            awaited: segment.array(geometry.awaited),
            cpus: segment.array(geometry.cpus),
            progress: segment.array(geometry.progress),
            slots: segment.array(geometry.slots),
        };
        Self { board, chunks: segment.region(geometry.chunks), state: net.new_lock(State::default()) }
    }

    /// Takes this rank's collectives for one call.
    #[inline(always)]
    pub fn enter<'a, S: Serve>(&'a self, net: &'a Net, serve: &'a S, deadline: Deadline) -> Result<Turn<'a, S>> {
        net.segment().origin.check()?;
        if !deadline.is_now() {
            local::check_not_in_handler()?;
        }
        let busy = || Error::Misuse("this rank is already in a collective; call them one at a time");
        let state = self.state.try_lock().ok_or_else(busy)?;
        let idle = Idle::new(deadline, Wait::new(Reason::Collective, &[]));
        Ok(Turn { board: &self.board, chunks: &self.chunks, state, net, serve, idle })
    }
}

/// One call's hold on the group.
pub struct Turn<'a, S> {
    board: &'a Board,
    chunks: &'a Region,
    state: Guard<'a, State>,
    net: &'a Net,
    serve: &'a S,
    idle: Idle,
}

impl<S: Serve> Turn<'_, S> {
    pub fn is_in_barrier(&self) -> bool {
        self.state.in_barrier
    }

    /// Never waits: whatever came before has left a slot free.
    #[inline(always)]
    pub fn notify(&mut self, id: Option<u32>) -> Result<()> {
        self.check_may_start()?;
        self.post(Call::barrier(id));
        self.state.in_barrier = true;
        Ok(())
    }

    /// Returns the barrier's id, if any rank gave one.
    #[inline(always)]
    pub fn await_barrier(&mut self) -> Result<Option<u32>> {
        if !self.state.in_barrier {
            return Err(Error::Misuse("there is no barrier to wait for; call barrier_notify first"));
        }
        self.await_everyone()?;
        self.state.in_barrier = false;
        if !self.all_say_the_same() {
            let agreed = self.compare_calls();
            self.finish(agreed.is_err());
            return agreed.map(Call::id);
        }
        self.finish(false);
        Ok(self.state.call.id())
    }

    #[inline(always)]
    fn check_may_start(&self) -> Result<()> {
        if self.state.in_barrier {
            let open = Error::Misuse("a barrier is still open; finish it with barrier_wait first");
            return Err(doom(self.board, self.state.number, Awaited::Everyone).unwrap_or(open));
        }
        if let Some(error) = &self.state.gave_up {
            return Err(error.clone());
        }
        Ok(())
    }

    #[inline(always)]
    fn post(&mut self, call: Call) {
        let state = &mut *self.state;
        let (number, history) =
            (state.number + 1, if state.is_checked { 0 } else { state.call.fold_into(state.history) });
        let slot = &self.board.row(number)[self.board.rank];
        call.write(slot, history);
        self.board.post(slot, number);
        // Its last reader still has the line.
        prefetch_for_writing(&self.board.row(number + 2)[self.board.rank]);
        (state.number, state.call, state.history, state.is_checked) = (number, call, history, false);
    }

    #[inline(always)]
    fn await_everyone(&mut self) -> Result<()> {
        let (board, number, mut seen) = (self.board, self.state.number, 0);
        let (row, mut may_linger) = (board.row(number), self.net.is_crowded() && !self.idle.deadline().is_now());
        self.wait(Awaited::Everyone, || {
            board.is_complete(row, number, &mut seen) || (may_linger && linger(board, number, &mut may_linger))
        })?;
        self.state.all_finished = number - 1;
        Ok(())
    }

    /// The common outcome of `compare_calls`.
    #[inline(always)]
    fn all_say_the_same(&mut self) -> bool {
        let State { number, call, history, .. } = *self.state;
        let mut others = self.board.row(number).iter().enumerate().filter(|&(rank, _)| rank != self.board.rank);
        self.state.is_checked =
            others.all(|(_, slot)| Call::read(slot) == call && slot.history.load(Relaxed) == history);
        self.state.is_checked
    }

    /// Checks a complete row. If every rank does so, all learn the same and start a clean history.
    #[inline(always)]
    fn compare_calls(&mut self) -> Result<Call> {
        let row = self.board.row(self.state.number);
        let agreed = call::agreed(row);
        self.state.is_checked = agreed.is_ok() || row.iter().all(|slot| Call::read(slot).reads_all());
        agreed
    }

    /// Only a barrier that all agreed on can have no writer waiting for this.
    #[inline(always)]
    fn finish(&mut self, announce: bool) {
        self.board.finish(self.state.number);
        if announce {
            self.board.announce(None);
        }
    }

    /// Waits until the slots of the next two collectives are free, so that a barrier after this one
    /// need not wait to post.
    fn await_free_slots(&mut self) -> Result<()> {
        let needed = (self.state.number + 2).saturating_sub(SLOTS as u64);
        if self.state.all_finished < needed {
            self.await_readers(needed, u64::MAX)?;
            let finished = self.board.progress.iter().map(|progress| progress.read.finished.load(Acquire));
            self.state.all_finished = finished.min().unwrap_or(0).min(self.state.number);
        }
        Ok(())
    }

    fn await_readers(&mut self, number: u64, chunks: u64) -> Result<()> {
        let board = self.board;
        (0..board.members.len())
            .try_for_each(|rank| self.wait(Awaited::Rank(rank), || board.has_read(rank, number, chunks)))
    }

    #[inline(always)]
    fn wait(&mut self, awaited: Awaited, mut is_done: impl FnMut() -> bool) -> Result<()> {
        let (board, number, mut expecting) = (self.board, self.state.number, None);
        self.idle.reset();
        self.net.wait(
            &mut self.idle,
            self.serve,
            || doom(board, number, awaited),
            |idle| {
                if idle.is_drowsy() && expecting.is_none() {
                    expecting = Some(board.expect(awaited));
                }
                Ok(is_done().then_some(()))
            },
        )
    }
}

/// In a crowded job, the last rank to arrive on a processor has nobody to yield to. It spins, once, for about as long
/// as a switch of processes takes, and is then the first to go on. Returns whether the collective is complete.
#[inline(never)]
fn linger(board: &Board, number: u64, may_linger: &mut bool) -> bool {
    if !board.is_last_on(current_cpu(), number) {
        return false;
    }
    *may_linger = false;
    let mut seen = 0;
    (0..LINGER_PAUSES)
        .inspect(|_| std::hint::spin_loop())
        .any(|_| board.is_complete(board.row(number), number, &mut seen))
}

/// Why collective `number` cannot complete, if it has not.
#[cold]
fn doom(board: &Board, number: u64, awaited: Awaited) -> Option<Error> {
    let ranks = || board.members.iter().enumerate().map(|(rank, member)| (rank, member.status()));
    let died = ranks().find(|&(_, status)| status == Some(Status::Died)).map(|(rank, _)| Error::Died { rank });
    // One that has posted has done its part of a barrier.
    let is_needed = |rank: usize| awaited == Awaited::Rank(rank) || !board.has_posted(rank, number);
    let left = || ranks().find(|&(rank, status)| status == Some(Status::Left) && is_needed(rank));
    let quitter = || (board.header.quitter.load(Acquire) as usize).checked_sub(1);
    died.or_else(|| left().map(|(rank, _)| Error::Left { rank }))
        .or_else(|| quitter().map(|rank| Error::Abandoned { rank }))
}
