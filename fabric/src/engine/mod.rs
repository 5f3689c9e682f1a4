//! Matching and moving the messages of all of a process's endpoints. It is one value behind one lock.

mod buffers;
mod matching;
mod receiving;
mod reports;
mod sending;
mod table;
mod wire;

use std::collections::BTreeMap;
use std::sync::Arc;

pub use buffers::{Buffers, MAX_PARTS};
use pshm::{Lock, Request, Status};
pub use reports::Counts;
use slab::Slab;
pub use wire::{INJECT_LEN, has_untold};

use self::matching::Inbox;
use self::receiving::Incoming;
use self::reports::{Outlet, Reports};
use self::sending::Outgoing;
use self::table::Table;
use self::wire::Envelope;
use crate::abi::*;
use crate::object::{Result, require};

pub const SEND_FLAGS: u64 =
    FI_COMPLETION | FI_INJECT | FI_INJECT_COMPLETE | FI_TRANSMIT_COMPLETE | FI_DELIVERY_COMPLETE | FI_MATCH_COMPLETE;
pub const RECEIVE_FLAGS: u64 = FI_COMPLETION | FI_MULTI_RECV | FI_TRANSMIT_COMPLETE | FI_DELIVERY_COMPLETE;
pub const MAX_ENDPOINTS: usize = u16::MAX as usize;

/// An endpoint of the job.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct Peer {
    pub rank: u16,
    pub port: u16,
}

/// The arguments of a send or a receive, apart from its buffers.
#[derive(Clone, Copy)]
pub struct Call {
    /// `FI_MSG` or `FI_TAGGED`.
    pub kind: u64,
    pub address: u64,
    pub tag: u64,
    pub ignore: u64,
    pub data: Option<u64>,
    pub context: Context,
    /// In place of the endpoint's.
    pub flags: Option<u64>,
}

/// The indices of a port's pairs.
const SENDING: usize = 0;
const RECEIVING: usize = 1;

/// An endpoint of this process.
pub struct Port {
    pub capabilities: u64,
    pub default_flags: [u64; 2],
    pub outlets: [Outlet; 2],
    pub table: usize,
    /// A buffer for several messages is given back when it has less left.
    pub least_room: usize,
    pub is_enabled: bool,
    inbox: Inbox,
}

pub struct Engine {
    pub reports: Reports,
    pub tables: Slab<Table>,
    /// The threads that are in a blocking call.
    pub waiters: usize,
    /// Counts the reads that do not block.
    pub looks: u32,
    /// Whether the last of them found something.
    pub has_found: bool,
    /// No number is used twice, so that a late message never reaches a new endpoint.
    ports: Vec<Option<Box<Port>>>,
    has_gone: Vec<bool>,
    outgoing: Outgoing,
    /// The messages that are not short and have not been dealt with, by their senders' ranks and numbers.
    incoming: BTreeMap<(u16, u64), Incoming>,
}

impl Port {
    pub fn new(capabilities: u64, default_flags: [u64; 2]) -> Self {
        let (outlets, inbox) = Default::default();
        Self { capabilities, default_flags, outlets, table: 0, least_room: INJECT_LEN, is_enabled: false, inbox }
    }

    #[inline(always)]
    fn check_use(&self, capabilities: u64) -> Result<()> {
        require(self.is_enabled, FI_EOPBADSTATE)?;
        require(self.capabilities & capabilities == capabilities, FI_EOPNOTSUPP)
    }
}

/// As `Engine::port`, for a caller that uses the other fields too.
#[inline(always)]
fn port_in(ports: &mut [Option<Box<Port>>], number: u16) -> Option<&mut Port> {
    ports.get_mut(usize::from(number))?.as_deref_mut()
}

impl Engine {
    pub fn new(ranks: usize) -> Self {
        let (reports, tables, ports, outgoing, incoming) = Default::default();
        Self {
            reports,
            tables,
            waiters: 0,
            looks: 0,
            has_found: false,
            ports,
            has_gone: vec![false; ranks],
            outgoing,
            incoming,
        }
    }

    pub fn open(&mut self, port: Port) -> Result<u16> {
        require(self.ports.len() < MAX_ENDPOINTS, FI_ENOSPC)?;
        let number = self.ports.len() as u16;
        self.ports.push(Some(Box::new(port)));
        Ok(number)
    }

    pub fn port(&mut self, number: u16) -> Option<&mut Port> {
        port_in(&mut self.ports, number)
    }

    /// Its calls end without a report. The peers that are half way through a message with it are told.
    pub fn close(&mut self, job: &pshm::Endpoint, port: u16) {
        self.ports[usize::from(port)] = None;
        self.abort_sends_from(job, port);
        self.refuse_messages_to(job, port);
    }

    /// Only a call whose message has not been matched can be cancelled.
    pub fn cancel(&mut self, job: &pshm::Endpoint, port: u16, context: Context) -> Result<()> {
        require(context != 0, FI_EINVAL)?;
        if !self.cancel_receive(port, context) {
            self.cancel_send(job, port, context);
        }
        Ok(())
    }

    /// Fails what waits for a rank. After a death that is also each receive from any source, which it may have been for.
    fn note_departure(&mut self, rank: u16, status: Status) {
        self.has_gone[usize::from(rank)] = true;
        self.fail_sends_to(rank);
        self.fail_messages_from(rank);
        self.fail_receives(|from| from.map_or(status == Status::Died, |from| from.rank == rank), FI_EHOSTUNREACH);
    }

    fn hear(&mut self, job: &pshm::Endpoint, what: u16, rank: u16, id: u64, payload: &[u8]) {
        match what {
            wire::CHUNK => self.take_chunk(job, (rank, id), payload),
            wire::GO => self.go_on(id),
            wire::ABORTED => self.fail_message((rank, id), FI_ECONNRESET),
            wire::DONE => self.end_send(id, 0),
            wire::REFUSED => self.end_send(id, FI_ECONNRESET),
            wire::CLOSED => self.note_closed(Peer { rank, port: id as u16 }),
            wire::CANCEL => self.withdraw(job, (rank, id)),
            _ => self.end_send(id, FI_ECANCELED),
        }
    }
}

/// Runs a call on the engine, and wakes the threads that may be waiting for what it has done.
#[inline(always)]
pub fn with<T>(engine: &Lock<Engine>, job: &pshm::Endpoint, call: impl FnOnce(&mut Engine, &pshm::Endpoint) -> T) -> T {
    let mut engine = engine.lock();
    let result = call(&mut engine, job);
    if engine.waiters != 0 && std::mem::take(&mut engine.reports.has_news) {
        job.wake();
    }
    result
}

/// Has the job's messages and departures reach the engine.
pub fn register(job: &pshm::Endpoint, engine: &Arc<Lock<Engine>>) -> pshm::Result<()> {
    fn on(
        (job, engine): (&pshm::Endpoint, &Arc<Lock<Engine>>),
        id: u16,
        handle: impl Fn(&mut Engine, &Request<'_>) -> Option<()> + Send + Sync + 'static,
    ) -> pshm::Result<u16> {
        const DAMAGED: pshm::Error = pshm::Error::Damaged("a message of the libfabric provider makes no sense");
        let engine = engine.clone();
        job.handlers().on_request(id, move |request| {
            with(&engine, request.endpoint(), |engine, _| handle(engine, &request)).ok_or_else(|| DAMAGED.clone())
        })
    }
    for form in 0..wire::FORMS {
        on((job, engine), wire::SHORT + form, move |engine, request| {
            let envelope = Envelope::of_short(form, request.source(), request.args(), request.payload().len())?;
            engine.take_short(request.endpoint(), envelope, request.payload());
            Some(())
        })?;
        on((job, engine), wire::START + form, move |engine, request| {
            let (envelope, id, awaits) = Envelope::of_start(form, request.source(), request.args())?;
            engine.take_start(request.endpoint(), envelope, id, awaits, request.payload());
            Some(())
        })?;
    }
    for what in wire::CHUNK..=wire::CANCELLED {
        on((job, engine), what, move |engine, request| {
            let &[low, high] = request.args().first_chunk()?;
            engine.hear(request.endpoint(), what, request.source() as u16, wire::whole(low, high), request.payload());
            Some(())
        })?;
    }
    let engine = engine.clone();
    job.handlers().on_departure(move |rank, status| engine.lock().note_departure(rank as u16, status))
}
