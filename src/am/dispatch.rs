//! Running the handlers of the messages that have arrived.
//!
//! A request runs only when its reply will find room, so a reply never waits. Replies need nothing
//! to run, so every poll frees the room that they hold, and requests and replies cannot deadlock.

use std::cell::Cell;

use crate::error::Boxed;
use crate::net::Net;
use crate::net::draft::Draft;
use crate::net::inbox::{Inbox, Parcel, Reader};
use crate::net::local::InHandler;
use crate::net::lock::Lock;
use crate::net::outbox::Envelope;
use crate::net::wait::BATCH;
use crate::segment::layout::Kind;
use crate::{Error, Result};

/// Where messages go to find their handlers.
pub trait Deliver {
    fn request(&self, delivery: &Delivery<'_>, room: &ReplyRoom) -> Result<(), Boxed>;
    fn reply(&self, delivery: &Delivery<'_>) -> Result<(), Boxed>;
}

pub struct Delivery<'a> {
    pub inbox: &'a Inbox,
    pub parcel: Parcel<'a>,
}

/// The room that is kept for one reply.
#[derive(Default)]
pub struct ReplyRoom {
    /// The first of the pages that are set aside.
    spare: Cell<Option<usize>>,
    /// Whether a reply may have been sent.
    used: Cell<bool>,
}

impl ReplyRoom {
    /// Call it before replying. It gives the pages.
    #[inline(always)]
    pub fn spend(&self) -> &Cell<Option<usize>> {
        self.used.set(true);
        &self.spare
    }

    /// `None` if the requester has gone.
    pub fn draft<'a>(&self, net: &'a Net, envelope: Envelope<'_>) -> Result<Option<Draft<'a>>> {
        match net.draft_reply(envelope, self.spend()) {
            Err(Error::Died { .. } | Error::Left { .. }) => Ok(None),
            draft => draft.map(Some),
        }
    }

    #[cold]
    fn find(&self, net: &Net, source: usize, reader: &mut Reader) -> bool {
        reader.short_of_room = reader.short_of_room && !net.has_reply_room(source, true);
        if !reader.short_of_room && self.spare.get().is_none() {
            self.spare.set(net.pool(Kind::Reply).set_aside());
        }
        // Replies to a rank that has gone are dropped, and need no room.
        let found = (self.spare.get().is_some() && !reader.short_of_room) || net.segment().members[source].is_gone();
        if !found {
            reader.short_of_room = true;
            net.doorbell().want_room();
        }
        found
    }
}

pub struct Dispatcher {
    /// Its pages stay set aside between polls, so that small replies never visit the allocator.
    room: Lock<ReplyRoom>,
}

impl Dispatcher {
    pub fn new(net: &Net) -> Self {
        Self { room: net.new_lock(ReplyRoom::default()) }
    }

    /// Runs a batch from each ready ring, and returns how many handlers that was.
    #[inline(always)]
    pub fn poll(&self, net: &Net, deliver: &impl Deliver) -> Result<usize, Boxed> {
        let mut handled = 0;
        for inbox in net.doorbell().senders(Kind::Reply).filter_map(|from| net.ready_inbox(from, Kind::Reply)) {
            handled += run_reply_batch(net, inbox, deliver)?;
        }
        for inbox in net.doorbell().senders(Kind::Request).filter_map(|from| net.ready_inbox(from, Kind::Request)) {
            handled += self.run_request_batch(net, inbox, deliver)?;
        }
        net.tidy();
        Ok(handled)
    }

    /// Runs the request that has ended a quiet time. Looking for a second would cost a line transfer.
    #[inline(always)]
    pub fn run_one_request(&self, net: &Net, inbox: &Inbox, deliver: &impl Deliver) -> Result<usize, Boxed> {
        if let Some(room) = self.room.try_lock_favoured()
            && let Some(mut reader) = inbox.reader.try_lock_favoured()
        {
            return run_requests(net, inbox, &mut reader, &room, 1, deliver);
        }
        self.run_request_batch(net, inbox, deliver)
    }

    #[inline(never)]
    fn run_request_batch(&self, net: &Net, inbox: &Inbox, deliver: &impl Deliver) -> Result<usize, Boxed> {
        let (shared, own) = (self.room.try_lock(), OwnRoom { net, room: ReplyRoom::default() });
        let Some(mut reader) = inbox.reader.try_lock() else { return Ok(0) };
        run_requests(net, inbox, &mut reader, shared.as_deref().unwrap_or(&own.room), BATCH, deliver)
    }
}

#[inline(always)]
fn run_requests(
    net: &Net,
    inbox: &Inbox,
    reader: &mut Reader,
    room: &ReplyRoom,
    most: usize,
    deliver: &impl Deliver,
) -> Result<usize, Boxed> {
    if (room.spare.get().is_none() || reader.short_of_room) && !room.find(net, inbox.source(), reader) {
        return Ok(0);
    }
    // Set beforehand, in case a handler replies and then fails.
    reader.short_of_room = true;
    room.used.set(false);
    let (_in_handler, mut has_room) = (InHandler::enter(), true);
    let count = inbox.read_batch(
        reader,
        most,
        #[inline(always)]
        |parcel| {
            if most == 1 {
                net.expect_to_send(inbox.source(), Kind::Reply);
            }
            deliver.request(&Delivery { inbox, parcel }, room)?;
            // Looking now, not when the next request has come, keeps it out of a round trip's time.
            if room.used.get() {
                room.used.set(false);
                has_room = room.spare.get().is_some() && net.has_reply_room(inbox.source(), false);
            }
            Ok(has_room)
        },
    )?;
    reader.short_of_room = !has_room;
    Ok(count)
}

/// As [`Dispatcher::run_one_request`], for a reply.
#[inline(always)]
pub fn run_one_reply(net: &Net, inbox: &Inbox, deliver: &impl Deliver) -> Result<usize, Boxed> {
    match inbox.reader.try_lock_favoured() {
        Some(mut reader) => run_replies(net, inbox, &mut reader, 1, deliver),
        None => run_reply_batch(net, inbox, deliver),
    }
}

#[inline(never)]
fn run_reply_batch(net: &Net, inbox: &Inbox, deliver: &impl Deliver) -> Result<usize, Boxed> {
    inbox.reader.try_lock().map_or(Ok(0), |mut reader| run_replies(net, inbox, &mut reader, BATCH, deliver))
}

#[inline(always)]
fn run_replies(
    net: &Net,
    inbox: &Inbox,
    reader: &mut Reader,
    most: usize,
    deliver: &impl Deliver,
) -> Result<usize, Boxed> {
    let _in_handler = InHandler::enter();
    inbox.read_batch(
        reader,
        most,
        #[inline(always)]
        |parcel| {
            if most == 1 {
                net.expect_to_send(inbox.source(), Kind::Request);
            }
            deliver.reply(&Delivery { inbox, parcel }).map(|()| true)
        },
    )
}

/// The room of a thread that runs requests while another has the shared one.
struct OwnRoom<'a> {
    net: &'a Net,
    room: ReplyRoom,
}

impl Drop for OwnRoom<'_> {
    #[inline(always)]
    fn drop(&mut self) {
        if let Some(page) = self.room.spare.get() {
            self.net.pool(Kind::Reply).put_back(page);
            self.net.doorbell().wake();
        }
    }
}
