//! The sender's side of a long message.

use std::sync::PoisonError;
use std::sync::atomic::Ordering::{AcqRel, Acquire, Relaxed, Release};

use super::{BLOCK, CANCELLED, DONE, Offer, State, WANTS_CHUNKS, chunk_len};
use crate::net::draft::Pages;
use crate::net::envelope::LARGE;
use crate::net::outbox::{Envelope, Outbox};
use crate::net::wait::{Idle, Serve};
use crate::net::{Net, local};
use crate::os::copy::copy_bytes;
use crate::segment::layout::{Kind, PIPELINE_BLOCKS, Transfer};
use crate::segment::waits::{Reason, Wait};
use crate::{Deadline, Error, Result};

impl Net {
    /// Returns once the receiver has the whole payload.
    pub fn send_large(&self, to: usize, payload: &[u8], mut deadline: Deadline, serve: &impl Serve) -> Result<()> {
        if deadline.is_now() {
            return Error::at_most("the length of a message that is sent without waiting", payload.len(), BLOCK);
        }
        local::check_not_in_handler()?;
        if to == self.rank {
            // The thread that would receive it may be this one.
            let mut buffer = self.create_buffer(payload.len())?;
            copy_bytes(&mut buffer, payload);
            return self.send_buffer(to, &mut buffer, deadline, serve);
        }
        deadline.remaining();
        let envelope = Envelope { to, kind: Kind::Plain, tag: LARGE, args: &[], len: size_of::<[u64; 3]>() };
        let outbox = self.outbox_for(envelope)?;
        let lock_offer = || self.check_alive(to).map(|()| outbox.last_offer.try_lock());
        let mut last_id = self.wait_for_room(outbox, deadline, serve, lock_offer)?;
        // One block comes before the offer, since later messages might otherwise take them all.
        let (draft, block) = self.draft_with(envelope, deadline, serve, || self.pipeline_block(outbox))?;
        *last_id = last_id.wrapping_add(1);
        let offer = Offer { id: *last_id, len: payload.len(), address: payload.as_ptr().expose_provenance() };
        let count = self.traffic_to(to, Kind::Plain).0;
        let mut sending =
            Sending { count, net: self, outbox, payload, blocks: vec![block], serving: State(0), written: 0 };
        sending.shared().state.store(State::offered(offer.id).0, Release);
        draft.send(bytemuck::bytes_of(&offer.pack()));

        let doom = || self.check_alive(to).err();
        let mut idle = Idle::new(deadline, Wait::new(Reason::Receiver, &[to]));
        let waited = self.wait(&mut idle, serve, doom, |idle| Ok(sending.advance(idle)));
        if sending.cancel() { waited } else { Ok(()) }
    }

    fn pipeline_block<'a>(&self, outbox: &'a Outbox) -> Result<Option<Pages<'a>>> {
        let first = self.pool(Kind::Plain).allocate(outbox.link.peer_rank, Kind::Plain, BLOCK)?;
        Ok(first.map(|first| Pages { outbox, first }))
    }
}

/// An open offer. Dropping it cancels, since the payload is about to go.
struct Sending<'a> {
    /// The messages before it.
    count: u64,
    net: &'a Net,
    outbox: &'a Outbox,
    payload: &'a [u8],
    blocks: Vec<Pages<'a>>,
    /// The attempt that `written` counts chunks for.
    serving: State,
    written: usize,
}

impl<'a> Sending<'a> {
    fn shared(&self) -> &'a Transfer {
        &self.outbox.link.control.sender.transfer
    }

    fn advance(&mut self, idle: &mut Idle) -> Option<()> {
        let (shared, link) = (self.shared(), &self.outbox.link);
        let state = State(shared.state.load(Acquire));
        if state.phase() != WANTS_CHUNKS {
            return (state.phase() == DONE).then_some(());
        }
        if state != self.serving {
            self.start_over(state);
        }
        // Pairs with the receiver's store: it has finished with the chunks before these.
        let read = link.control.receiver.chunks_read.load(Acquire) as usize;
        let len = chunk_len(self.payload.len());
        let room = read.saturating_add(self.blocks.len() * BLOCK / len);
        for chunk in self.payload.chunks(len).take(room).skip(self.written) {
            let (block, offset) = (self.written * len / BLOCK, self.written * len % BLOCK);
            link.pages.write(self.blocks[block % self.blocks.len()].first * link.page_size + offset, chunk);
            self.written += 1;
            shared.chunks_written.store(self.written as u64, Release);
            link.peer.doorbell.wake();
            idle.reset();
        }
        None
    }

    fn start_over(&mut self, state: State) {
        let shared = self.shared();
        while self.blocks.len() < PIPELINE_BLOCKS.min(self.payload.len().div_ceil(BLOCK))
            && let Ok(Some(block)) = self.net.pipeline_block(self.outbox)
        {
            self.blocks.push(block);
        }
        shared.blocks.iter().zip(&self.blocks).for_each(|(word, block)| word.store(block.first as u32, Relaxed));
        shared.block_count.store(self.blocks.len() as u32, Relaxed);
        shared.chunks_written.store(0, Relaxed);
        shared.serving.store(state.0, Release);
        (self.serving, self.written) = (state, 0);
    }

    /// False if the receiver has finished first.
    fn cancel(&self) -> bool {
        let cancel = |state: u64| (State(state).phase() != DONE).then(|| State(state).then(CANCELLED).0);
        let cancelled = self.shared().state.fetch_update(AcqRel, Acquire, cancel).is_ok();
        if cancelled {
            self.outbox.link.peer.doorbell.wake();
        }
        cancelled
    }
}

impl Drop for Sending<'_> {
    fn drop(&mut self) {
        if self.cancel() {
            let mut run = self.outbox.cancelled.lock().unwrap_or_else(PoisonError::into_inner);
            *run = if run.end == self.count { run.start } else { self.count }..self.count.wrapping_add(1);
        }
    }
}
