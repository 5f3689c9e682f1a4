//! Running the handlers of the messages that have arrived. `Context` is what each handler is given.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use super::long::LONG;
use super::reply::{ReplyRoom, Server};
use super::table::Table;
use crate::error::Boxed;
use crate::pages::pool::Spare;
use crate::progress::in_handler::InHandler;
use crate::ring::inbox::{BATCH, Inbox, Parcel, Reader};
use crate::ring::inboxes::{Inboxes, RingState};
use crate::ring::outbox::Outboxes;
use crate::ring::port::Port;
use crate::segment::layout::Kind;
use crate::sync::biased::Lock;
use crate::{Error, Result};

type RequestHandler<Context> = dyn Fn(&Context, &Parcel<'_>, ReplyRoom<'_>) -> Result<(), Boxed> + Send + Sync;
type ReplyHandler<Context> = dyn Fn(&Context, &Parcel<'_>) -> Result<(), Boxed> + Send + Sync;

pub struct Tables<Context> {
    pub requests: Table<RequestHandler<Context>>,
    pub replies: Table<ReplyHandler<Context>>,
}

/// What handlers are given, and where they are found.
pub trait HasTables: Sized {
    fn tables(&self) -> &Tables<Self>;
}

/// A ring of replies needs no state.
#[derive(Default)]
pub struct Client;

impl RingState for Client {
    const KIND: Kind = Kind::Reply;
}

pub struct Dispatcher {
    requests: Inboxes<Server>,
    replies: Inboxes<Client>,
    /// These pages stay set aside between polls, so that small replies never visit the allocator.
    spare: Lock<Option<Spare>>,
    last_ring: LastRing,
    port: Arc<Port>,
}

impl Dispatcher {
    pub fn new(port: &Arc<Port>) -> Self {
        let (requests, replies) = (Inboxes::new(port), Inboxes::new(port));
        Self {
            requests,
            replies,
            spare: port.seat().new_lock(None),
            last_ring: LastRing::default(),
            port: port.clone(),
        }
    }

    /// Runs a batch from each ring that has a message, and returns how many handlers that was.
    #[inline(always)]
    pub fn poll(&self, context: &impl HasTables) -> Result<usize, Boxed> {
        let mut handled = 0;
        for inbox in self.replies.watched().filter(|inbox| inbox.has_record()) {
            handled += run_reply_batch(inbox, context)?;
        }
        for inbox in self.requests.watched().filter(|inbox| inbox.has_record()) {
            handled += self.run_request_batch(inbox, context)?;
        }
        Ok(handled)
    }

    /// Serves one ring that has a message. Its lock's favourite stops after one, since looking for a second would cost
    /// a line transfer.
    ///
    /// Otherwise it looks this many more times at the ring that had the last, with all that can be made ready
    /// beforehand. `None` if nothing came.
    #[inline(always)]
    pub fn quick_poll(
        &self,
        outboxes: &Outboxes,
        looks: u32,
        context: &impl HasTables,
    ) -> Option<Result<usize, Boxed>> {
        let (source, kind) = if let Some(inbox) = self.replies.first_with_record() {
            (inbox.source(), Kind::Reply)
        } else if let Some(inbox) = self.requests.first_with_record() {
            (inbox.source(), Kind::Request)
        } else {
            self.last_ring.get().filter(|_| looks != 0)?
        };
        match kind {
            Kind::Reply => self.run_one_reply(self.replies.opened(source)?, outboxes, looks.max(1), context),
            _ => self.run_one_request(self.requests.opened(source)?, looks.max(1), context),
        }
    }

    #[inline(never)]
    fn run_one_request(
        &self,
        inbox: &Inbox<Server>,
        looks: u32,
        context: &impl HasTables,
    ) -> Option<Result<usize, Boxed>> {
        self.last_ring.set(inbox.source(), Kind::Request);
        if let Some(mut reader) = inbox.try_read_favoured()
            && let Some(mut spare) = self.spare.try_lock_favoured()
        {
            let answer = reader.state().next_lines();
            return if reader.look_out(looks, answer) {
                Some(self.run_requests(&mut reader, &mut spare, 1, context))
            } else {
                None
            };
        }
        inbox.has_record().then(|| self.run_request_batch(inbox, context))
    }

    #[inline(never)]
    fn run_one_reply(
        &self,
        inbox: &Inbox<Client>,
        outboxes: &Outboxes,
        looks: u32,
        context: &impl HasTables,
    ) -> Option<Result<usize, Boxed>> {
        self.last_ring.set(inbox.source(), Kind::Reply);
        let Some(mut reader) = inbox.try_read_favoured() else {
            return inbox.has_record().then(|| run_reply_batch(inbox, context));
        };
        let answer = outboxes.next_lines(inbox.source(), Kind::Request);
        if reader.look_out(looks, answer) { Some(run_replies(&mut reader, 1, context)) } else { None }
    }

    #[inline(never)]
    fn run_request_batch(&self, inbox: &Inbox<Server>, context: &impl HasTables) -> Result<usize, Boxed> {
        let Some(mut reader) = inbox.try_read() else { return Ok(0) };
        let (mut shared, mut own) = (self.spare.try_lock(), OwnSpare { port: &self.port, spare: None });
        self.run_requests(&mut reader, shared.as_deref_mut().unwrap_or(&mut own.spare), BATCH, context)
    }

    #[inline(always)]
    fn run_requests(
        &self,
        reader: &mut Reader<'_, Server>,
        spare: &mut Option<Spare>,
        most: usize,
        context: &impl HasTables,
    ) -> Result<usize, Boxed> {
        let (source, server) = (reader.inbox().source(), reader.state());
        if !((server.has_room() && spare.is_some()) || server.find_room(&self.port, source, spare)) {
            return Ok(0);
        }
        let _in_handler = InHandler::enter();
        reader.read_batch(
            most,
            |server, _| server.has_room(),
            #[inline(always)]
            |parcel, server| {
                let Some(handler) = context.tables().requests.get(parcel.tag() & !LONG) else {
                    return unregistered(parcel, "request");
                };
                handler(context, parcel, ReplyRoom::new(server, spare))?;
                server.check_room_again(&self.port, spare);
                Ok(())
            },
        )
    }

    pub fn has_any(&self) -> bool {
        self.replies.has_any() || self.requests.has_any()
    }

    /// Whether a poll would run a handler. If not, a wake-up follows once it would.
    pub fn has_work(&self) -> bool {
        let may_run = |inbox: &Inbox<Server>| inbox.try_read().is_some_and(|mut reader| !reader.state().awaits_room());
        self.replies.watched().any(|inbox| inbox.has_record() && inbox.try_read().is_some())
            || self.requests.watched().any(|inbox| inbox.has_record() && may_run(inbox))
    }

    /// Whether every request and reply from a rank has been handled.
    pub fn is_drained(&self, from: usize) -> bool {
        self.requests.is_drained(from) && self.replies.is_drained(from)
    }

    pub fn received_from(&self, from: usize) -> u64 {
        self.requests.received_from(from).wrapping_add(self.replies.received_from(from))
    }

    pub fn sweep(&self) {
        self.requests.sweep();
        self.replies.sweep();
    }
}

#[inline(never)]
fn run_reply_batch(inbox: &Inbox<Client>, context: &impl HasTables) -> Result<usize, Boxed> {
    inbox.try_read().map_or(Ok(0), |mut reader| run_replies(&mut reader, BATCH, context))
}

#[inline(always)]
fn run_replies(reader: &mut Reader<'_, Client>, most: usize, context: &impl HasTables) -> Result<usize, Boxed> {
    let _in_handler = InHandler::enter();
    reader.read_batch(
        most,
        |_, _| true,
        #[inline(always)]
        |parcel, _| match context.tables().replies.get(parcel.tag() & !LONG) {
            Some(handler) => handler(context, parcel),
            None => unregistered(parcel, "reply"),
        },
    )
}

#[cold]
fn unregistered(parcel: &Parcel<'_>, kind: &'static str) -> Result<(), Boxed> {
    let error = Error::NoHandler { rank: parcel.source, kind, id: parcel.tag() & !LONG };
    tracing::warn!(%error);
    Err(error.into())
}

/// The ring in which a quick poll last found a message: twice its sender, plus 1 for replies or 2 for requests.
#[derive(Default)]
struct LastRing(AtomicUsize);

impl LastRing {
    #[inline(always)]
    fn get(&self) -> Option<(usize, Kind)> {
        let code = self.0.load(Relaxed).checked_sub(1)?;
        Some((code / 2, if code % 2 == 0 { Kind::Reply } else { Kind::Request }))
    }

    #[inline(always)]
    fn set(&self, source: usize, kind: Kind) {
        let code = 2 * source + if kind == Kind::Reply { 1 } else { 2 };
        // Other threads that poll keep the line.
        if self.0.load(Relaxed) != code {
            self.0.store(code, Relaxed);
        }
    }
}

/// The pages of a thread that runs requests while another has the shared ones.
struct OwnSpare<'a> {
    port: &'a Port,
    spare: Option<Spare>,
}

impl Drop for OwnSpare<'_> {
    #[inline(always)]
    fn drop(&mut self) {
        if let Some(spare) = self.spare.take() {
            self.port.pool(Kind::Reply).put_back(spare);
        }
    }
}
