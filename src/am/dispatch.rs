//! Running the handlers of the messages that have arrived.
//!
//! A request runs only when its reply will find room, so a reply never waits. Replies need nothing
//! to run, so every poll frees the room that they hold, and requests and replies cannot deadlock.

use crate::net::Net;
use crate::net::inbox::{Inbox, Parcel, Reader, Replied};
use crate::net::local::InHandler;
use crate::net::lock::{Guard, Lock};
use crate::net::outbox::{Draft, Envelope};
use crate::segment::layout::Kind;
use crate::{Error, Result};

/// The most messages that one poll takes from one ring.
const BATCH: usize = 64;

/// Where messages go to find their handlers.
pub trait Deliver {
    fn request(&self, source: usize, parcel: &Parcel<'_>, room: &mut ReplyRoom) -> Result<()>;
    fn reply(&self, source: usize, parcel: &Parcel<'_>) -> Result<()>;
}

/// The room that is kept for one reply.
#[derive(Default)]
pub struct ReplyRoom {
    /// The first of the pages that are set aside.
    spare: Option<usize>,
    replied: Option<Replied>,
}

impl ReplyRoom {
    /// `None` if the requester has gone.
    pub fn draft<'a>(&mut self, net: &'a Net, envelope: Envelope<'_>) -> Result<Option<Draft<'a>>> {
        match net.draft_reply(envelope, &mut self.spare) {
            Err(Error::Died { .. } | Error::Left { .. }) => Ok(None),
            draft => draft.inspect(|draft| self.note_reply(draft)).map(Some),
        }
    }

    #[inline(always)]
    pub fn note_reply(&mut self, draft: &Draft<'_>) {
        self.replied = Some(Replied { paged: draft.is_paged() });
    }
}

pub struct Dispatcher {
    /// Stays set aside between polls, so that small replies never visit the allocator.
    room: Lock<ReplyRoom>,
}

impl Dispatcher {
    pub fn new(net: &Net) -> Self {
        Self { room: net.new_lock(ReplyRoom::default()) }
    }

    /// Runs a batch from each ready ring, and returns how many handlers that was.
    #[inline(always)]
    pub fn poll(&self, net: &Net, deliver: &impl Deliver) -> Result<usize> {
        let mut handled = 0;
        for from in net.doorbell().senders(Kind::Reply) {
            let inbox = net.inbox(from, Kind::Reply)?;
            if inbox.is_ready() {
                handled += run_replies(net, inbox, deliver)?;
            }
        }
        for from in net.doorbell().senders(Kind::Request) {
            let inbox = net.inbox(from, Kind::Request)?;
            if inbox.is_ready() {
                handled += self.run_requests(net, inbox, deliver)?;
            }
        }
        net.tidy();
        Ok(handled)
    }

    #[inline(never)]
    fn run_requests(&self, net: &Net, inbox: &Inbox, deliver: &impl Deliver) -> Result<usize> {
        let Some(mut batch) = Batch::open(net, inbox) else { return Ok(0) };
        let (mut shared, mut own) = (self.room.try_lock(), OwnRoom { net, room: ReplyRoom::default() });
        let room = shared.as_deref_mut().unwrap_or(&mut own.room);
        while batch.handled < BATCH {
            if !find_reply_room(net, inbox.source(), &mut batch.reader, room) {
                net.doorbell().want_room();
                break;
            }
            let Some(running) = batch.next(room)? else { break };
            deliver.request(inbox.source(), &running.parcel, running.room)?;
        }
        Ok(batch.handled)
    }
}

#[inline(never)]
fn run_replies(net: &Net, inbox: &Inbox, deliver: &impl Deliver) -> Result<usize> {
    let Some(mut batch) = Batch::open(net, inbox) else { return Ok(0) };
    let no_room = &mut ReplyRoom::default();
    while batch.handled < BATCH {
        let Some(running) = batch.next(no_room)? else { break };
        deliver.reply(inbox.source(), &running.parcel)?;
    }
    Ok(batch.handled)
}

#[inline(always)]
fn find_reply_room(net: &Net, source: usize, reader: &mut Reader, room: &mut ReplyRoom) -> bool {
    if room.spare.is_none() {
        room.spare = net.pool(Kind::Reply).set_aside();
    }
    reader.replied.take_if(|replied| net.has_reply_room(source, replied.paged));
    // Replies to a rank that has gone are dropped, and need no room.
    (room.spare.is_some() && reader.replied.is_none()) || net.segment().members[source].is_gone()
}

/// The room of a thread that runs requests while another has the shared one.
struct OwnRoom<'a> {
    net: &'a Net,
    room: ReplyRoom,
}

impl Drop for OwnRoom<'_> {
    #[inline(always)]
    fn drop(&mut self) {
        if let Some(page) = self.room.spare {
            self.net.pool(Kind::Reply).put_back(page);
        }
    }
}

/// A thread's turn at one ring. Dropping it, on a panic too, tells those who wait for its work.
struct Batch<'a> {
    net: &'a Net,
    inbox: &'a Inbox,
    reader: Guard<'a, Reader>,
    handled: usize,
    _in_handler: InHandler,
}

impl<'a> Batch<'a> {
    #[inline(always)]
    fn open(net: &'a Net, inbox: &'a Inbox) -> Option<Self> {
        Some(Self { net, inbox, reader: inbox.try_read()?, handled: 0, _in_handler: InHandler::enter() })
    }

    #[inline(always)]
    fn next<'b>(&'b mut self, room: &'b mut ReplyRoom) -> Result<Option<Running<'b>>> {
        let Some(parcel) = self.inbox.take(&mut self.reader)? else { return Ok(None) };
        self.handled += 1;
        Ok(Some(Running { inbox: self.inbox, reader: &mut self.reader, parcel, room }))
    }
}

impl Drop for Batch<'_> {
    #[inline(always)]
    fn drop(&mut self) {
        self.inbox.mark_done(&self.reader);
        if self.handled != 0 {
            self.inbox.notify();
            self.net.doorbell().wake_after_fence();
        }
    }
}

/// A message whose handler is running. Dropping it releases the message.
struct Running<'a> {
    inbox: &'a Inbox,
    reader: &'a mut Reader,
    parcel: Parcel<'a>,
    room: &'a mut ReplyRoom,
}

impl Drop for Running<'_> {
    #[inline(always)]
    fn drop(&mut self) {
        self.reader.replied = self.room.replied.take();
        self.inbox.mark_done(self.reader);
        self.inbox.release(self.reader, &self.parcel);
    }
}
