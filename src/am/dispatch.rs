//! Running the handlers of the messages that have arrived.
//!
//! A request runs only when its reply will find room, so a reply never waits. Replies need nothing
//! to run, so every poll frees the room that they hold, and requests and replies cannot deadlock.

use std::cell::Cell;

use crate::net::Net;
use crate::net::draft::Draft;
use crate::net::inbox::{Inbox, Parcel, Reader};
use crate::net::local::InHandler;
use crate::net::lock::Lock;
use crate::net::outbox::Envelope;
use crate::segment::layout::Kind;
use crate::{Error, Result};

/// Where messages go to find their handlers.
pub trait Deliver {
    fn request(&self, delivery: &Delivery<'_>) -> Result<()>;
    fn reply(&self, delivery: &Delivery<'_>) -> Result<()>;
}

pub struct Delivery<'a> {
    pub inbox: &'a Inbox,
    pub parcel: Parcel<'a>,
    pub room: &'a ReplyRoom,
}

/// The room that is kept for one reply.
#[derive(Default)]
pub struct ReplyRoom {
    /// The first of the pages that are set aside.
    spare: Cell<Option<usize>>,
    /// Whether the reply has been sent.
    pub used: Cell<bool>,
}

impl ReplyRoom {
    /// `None` if the requester has gone.
    pub fn draft<'a>(&self, net: &'a Net, envelope: Envelope<'_>) -> Result<Option<Draft<'a>>> {
        self.used.set(true);
        match net.draft_reply(envelope, &self.spare) {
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

    /// Runs up to `most` messages from each ready ring, and returns how many handlers that was.
    /// If `most` is 1, a reply ends the poll, since somebody is waiting for it.
    #[inline(always)]
    pub fn poll(&self, net: &Net, most: usize, deliver: &impl Deliver) -> Result<usize> {
        let mut handled = 0;
        for from in net.doorbell().senders(Kind::Reply) {
            if let Some(inbox) = net.ready_inbox(from, Kind::Reply) {
                if most == 1 {
                    net.expect_to_send(from, Kind::Request);
                }

                handled += run_replies(inbox, most, deliver)?;
                if most == 1 && handled == 1 {
                    return Ok(1);
                }
            }
        }
        for from in net.doorbell().senders(Kind::Request) {
            if let Some(inbox) = net.ready_inbox(from, Kind::Request) {
                if most == 1 {
                    net.expect_to_send(from, Kind::Reply);
                }

                handled += self.run_requests(net, inbox, most, deliver)?;
            }
        }
        net.tidy();
        Ok(handled)
    }

    #[inline(never)]
    fn run_requests(&self, net: &Net, inbox: &Inbox, most: usize, deliver: &impl Deliver) -> Result<usize> {
        let (shared, own) = (self.room.try_lock(), OwnRoom { net, room: ReplyRoom::default() });
        run_requests(net, inbox, shared.as_deref().unwrap_or(&own.room), most, deliver)
    }
}

#[inline(always)]
fn run_requests(net: &Net, inbox: &Inbox, room: &ReplyRoom, most: usize, deliver: &impl Deliver) -> Result<usize> {
    let (source, Some(mut batch)) = (inbox.source(), inbox.batch()) else { return Ok(0) };
    if (room.spare.get().is_none() || batch.reader.short_of_room) && !room.find(net, source, &mut batch.reader) {
        return Ok(0);
    }
    // Set beforehand, in case a handler replies and then fails.
    batch.reader.short_of_room = true;
    room.used.set(false);
    let (_in_handler, mut has_room) = (InHandler::enter(), true);
    batch.each(
        most,
        #[inline(always)]
        |parcel| {
            deliver.request(&Delivery { inbox, parcel, room })?;
            // Looking now, not when the next request has come, keeps it out of a round trip's time.
            if room.used.get() {
                room.used.set(false);
                has_room = room.spare.get().is_some() && net.has_reply_room(source, false);
            }
            Ok(has_room)
        },
    )?;
    batch.reader.short_of_room = !has_room;
    Ok(batch.count)
}

#[inline(never)]
fn run_replies(inbox: &Inbox, most: usize, deliver: &impl Deliver) -> Result<usize> {
    let Some(mut batch) = inbox.batch() else { return Ok(0) };
    let (_in_handler, room) = (InHandler::enter(), &ReplyRoom::default());
    batch.each(
        most,
        #[inline(always)]
        |parcel| deliver.reply(&Delivery { inbox, parcel, room }).map(|()| true),
    )?;
    Ok(batch.count)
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
