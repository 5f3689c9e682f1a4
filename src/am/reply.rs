//! The room for a reply.
//!
//! A request runs only when its reply will find room, so a reply never waits. Replies need nothing
//! to run, so every poll frees the room that they hold, and requests and replies cannot deadlock.

use std::marker::PhantomData;
use std::sync::Arc;

use crate::os::copy::SHORT_COPY;
use crate::pages::pool::Spare;
use crate::ring::draft::{Draft, Envelope};
use crate::ring::inboxes::RingState;
use crate::ring::outbox::Sender;
use crate::ring::pace::NextLines;
use crate::ring::port::Port;
use crate::ring::records::Label;
use crate::segment::layout::{Kind, MAX_ARGS};
use crate::{Error, Result};

/// The replies to one rank. Only the thread that reads that rank's requests can reach it, so it needs no lock.
#[derive(Default)]
pub struct Server {
    /// Opened by the first reply.
    sender: Option<Sender>,
    room: Room,
}

/// Whether the largest reply would find room in its ring and its share of the pages.
#[derive(Default, PartialEq, Eq)]
enum Room {
    #[default]
    Unchecked,
    Enough,
    /// A wake-up follows when that may have changed.
    Short,
}

impl RingState for Server {
    const KIND: Kind = Kind::Request;
}

impl Server {
    #[inline(always)]
    pub fn has_room(&self) -> bool {
        self.room == Room::Enough
    }

    pub fn awaits_room(&self) -> bool {
        self.room == Room::Short
    }

    /// Looks for room for a reply to `source`, and for `spare` pages.
    #[cold]
    pub fn find_room(&mut self, port: &Port, source: usize, spare: &mut Option<Spare>) -> bool {
        let pool = port.pool(Kind::Reply);
        let has_share = self.has_room() || (self.has_ring_room(port) && pool.may_borrow(source, Kind::Reply));
        if has_share && spare.is_none() {
            *spare = pool.set_aside();
        }
        // Replies to a rank that has gone are dropped, and need no room.
        if (has_share && spare.is_some()) || port.seat().segment().members[source].is_gone() {
            self.room = Room::Enough;
        } else {
            self.room = Room::Short;
            port.seat().doorbell().want_room();
        }
        self.has_room()
    }

    /// Call it after a handler. Looking now, not when the next request has come, keeps it out of a round trip's time.
    #[inline(always)]
    pub fn check_room_again(&mut self, port: &Port, spare: &Option<Spare>) {
        if !self.has_room() && spare.is_some() && self.has_ring_room(port) {
            self.room = Room::Enough;
        }
    }

    #[inline(always)]
    fn has_ring_room(&mut self, port: &Port) -> bool {
        self.sender.as_mut().is_none_or(|sender| sender.has_room(Label::record_len(MAX_ARGS, port.longest_inline())))
    }

    #[inline(always)]
    pub fn next_lines(&self) -> NextLines {
        self.sender.as_ref().map_or(NextLines::NONE, Sender::next_lines)
    }
}

/// The right to send one reply.
pub struct ReplyRoom<'a> {
    server: &'a mut Server,
    spare: &'a mut Option<Spare>,
    _same_thread: PhantomData<*mut ()>,
}

impl<'a> ReplyRoom<'a> {
    #[inline(always)]
    pub fn new(server: &'a mut Server, spare: &'a mut Option<Spare>) -> Self {
        Self { server, spare, _same_thread: PhantomData }
    }

    /// The common case: sends a reply that travels in an open ring, or else does nothing.
    #[inline(always)]
    pub fn try_send(&mut self, tag: u16, args: &[u32], payload: &[u8]) -> bool {
        #[inline(never)]
        fn try_send_longer(sender: &mut Sender, tag: u16, args: &[u32], payload: &[u8]) -> bool {
            sender.try_send(tag, args, payload)
        }
        let has_sent = match &mut self.server.sender {
            Some(sender) if payload.len() <= SHORT_COPY => sender.try_send_short(tag, args, payload),
            Some(sender) => try_send_longer(sender, tag, args, payload),
            None => false,
        };
        self.server.room = Room::Unchecked;
        has_sent
    }

    /// `None` if the requester has gone.
    pub fn draft(self, port: &'a Arc<Port>, envelope: Envelope<'a>) -> Result<Option<Draft<'a>>> {
        let (Self { server, spare, .. }, Envelope { to, kind, len, .. }) = (self, envelope);
        server.room = Room::Unchecked;
        envelope.check(port)?;
        if port.seat().check_alive(to).is_err() {
            return Ok(None);
        }
        let sender = match &mut server.sender {
            Some(sender) => sender,
            unopened => unopened.insert(Sender::open(port, to, kind)?),
        };
        let take_pages = || spare.take().map(|spare| port.pool(kind).lend(spare, to, kind, len)).transpose();
        let draft = Draft::in_sender(port, sender, envelope, take_pages)?;
        draft.ok_or(Error::Damaged("the room for a reply has gone")).map(Some)
    }
}
