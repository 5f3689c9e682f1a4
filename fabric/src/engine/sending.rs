//! Sending messages.

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::ffi::c_int;

use pshm::Deadline;

use super::reports::Completion;
use super::wire::{self, Awaits, EAGER_LEN, Envelope, INJECT_LEN, chunk_len, halves, tell};
use super::{Buffers, Call, Engine, Peer, SEND_FLAGS, SENDING, port_in};
use crate::abi::*;
use crate::object::{Result, number_of, require};

/// The sends that are not short, and have not completed.
#[derive(Default)]
pub struct Outgoing {
    sends: BTreeMap<u64, Send>,
    last_id: u64,
    /// For each rank, the sends that have something to push. Some may have ended since.
    ready: BTreeMap<u16, VecDeque<u64>>,
    /// The endpoints that have turned a message away.
    closed: BTreeSet<Peer>,
}

/// So that one call does not copy all of a long message while the rest of the process waits.
const CHUNKS_PER_PUSH: usize = 64;

struct Send {
    report: Report,
    to: u16,
    buffers: Buffers,
    sent: usize,
    /// How much may be sent so far.
    allowed: usize,
    awaits: Awaits,
}

#[derive(Clone, Copy)]
struct Report {
    port: u16,
    context: Context,
    kind: u64,
    wants_entry: bool,
}

impl Send {
    /// Sends the next chunk, if there is room.
    #[inline(always)]
    fn push_chunk(&mut self, request: pshm::Outgoing<'_>) -> pshm::Result<()> {
        let len = chunk_len(self.buffers.len()).min(self.allowed - self.sent);
        self.buffers.lend(self.sent, len, |parts| match parts {
            [only] => request.payload(only).send_by(Deadline::NOW),
            _ => request.gather(parts).send_by(Deadline::NOW),
        })?;
        self.sent += len;
        Ok(())
    }
}

impl Engine {
    /// A send that `is_injected` gets no entry unless it fails.
    #[inline(always)]
    pub fn send(
        &mut self,
        job: &pshm::Endpoint,
        number: u16,
        buffers: Buffers,
        call: Call,
        is_injected: bool,
    ) -> Result<()> {
        let port = port_in(&mut self.ports, number).expect("it is open");
        port.check_use(call.kind | FI_SEND)?;
        let flags = if is_injected { FI_INJECT } else { call.flags.unwrap_or(port.default_flags[SENDING]) };
        require(flags & !(SEND_FLAGS | FI_REMOTE_CQ_DATA | FI_MORE) == 0, FI_EBADFLAGS)?;
        require(flags & FI_INJECT == 0 || buffers.len() <= INJECT_LEN, FI_EMSGSIZE)?;
        let to = self.tables[port.table].get(call.address)?;
        let wants_entry = !is_injected && port.outlets[SENDING].wants_entry(flags);
        let report = Report { port: number, context: call.context, kind: call.kind, wants_entry };
        let from = Peer { rank: job.rank() as u16, port: number };
        let envelope =
            Envelope { kind: call.kind, from, to_port: to.port, tag: call.tag, data: call.data, len: buffers.len() };
        let awaits = match flags {
            _ if flags & FI_MATCH_COMPLETE != 0 => Awaits::Match,
            _ if flags & (FI_TRANSMIT_COMPLETE | FI_DELIVERY_COMPLETE) != 0 => Awaits::Arrival,
            _ => Awaits::Nothing,
        };
        if self.has_gone[usize::from(to.rank)] {
            return self.refuse(report, FI_EHOSTUNREACH);
        }
        if !self.outgoing.closed.is_empty() && self.outgoing.closed.contains(&to) {
            return self.refuse(report, FI_ECONNRESET);
        }
        let Some(payload) = buffers.whole().filter(|whole| whole.len() <= INJECT_LEN && awaits == Awaits::Nothing)
        else {
            return self.start(job, envelope, Send { report, to: to.rank, buffers, sent: 0, allowed: 0, awaits });
        };
        let args = envelope.short_args();
        let request = job.request(to.rank.into(), wire::SHORT + envelope.form()).payload(payload);
        match request.args(args.strip_suffix(&[0]).unwrap_or(&args)).send_by(Deadline::NOW) {
            Ok(()) => self.report(report, 0),
            Err(error) => self.refuse(report, number_of(error))?,
        }
        Ok(())
    }

    /// A peer that has gone is reported as a completion, whenever that is noticed.
    #[cold]
    fn refuse(&mut self, report: Report, error: c_int) -> Result<()> {
        require(matches!(error, FI_EHOSTUNREACH | FI_ECONNRESET), error).map(|()| self.report(report, error))
    }

    #[inline(always)]
    fn report(&mut self, Report { port, context, kind, wants_entry }: Report, error: c_int) {
        let outlet = &port_in(&mut self.ports, port).expect("its sends end with it").outlets[SENDING];
        self.reports.complete(outlet, wants_entry, Completion::bare(context, FI_SEND | kind, error));
    }

    /// The first chunk has all of a message that may be injected.
    #[inline(never)]
    fn start(&mut self, job: &pshm::Endpoint, envelope: Envelope, mut send: Send) -> Result<()> {
        let Outgoing { sends, last_id, .. } = &mut self.outgoing;
        *last_id += 1;
        let (id, args) = (*last_id, envelope.start_args(*last_id, send.awaits));
        send.allowed = envelope.len.min(EAGER_LEN);
        if let Err(error) = send.push_chunk(job.request(send.to.into(), wire::START + envelope.form()).args(&args)) {
            return self.refuse(send.report, number_of(error));
        }
        let to = send.to;
        sends.insert(id, send);
        if !self.push_one(job, id) {
            self.make_ready(to, id);
        }
        Ok(())
    }

    fn make_ready(&mut self, to: u16, id: u64) {
        self.outgoing.ready.entry(to).or_default().push_back(id);
        // A thread that waits must push it, if this one goes away.
        self.reports.has_news = true;
    }

    /// The receiver has matched the message.
    pub(super) fn go_on(&mut self, id: u64) {
        if let Some(send) = self.outgoing.sends.get_mut(&id) {
            let to = send.to;
            send.allowed = send.buffers.len();
            self.make_ready(to, id);
        }
    }

    /// Sends all chunks that there is room for.
    #[inline(always)]
    pub fn push(&mut self, job: &pshm::Endpoint) {
        if !self.outgoing.ready.is_empty() {
            self.push_ready(job);
        }
    }

    #[inline(never)]
    fn push_ready(&mut self, job: &pshm::Endpoint) {
        let mut ready = std::mem::take(&mut self.outgoing.ready);
        ready.retain(|_, ids| {
            while ids.front().is_some_and(|&id| self.push_one(job, id)) {
                ids.pop_front();
            }
            !ids.is_empty()
        });
        self.outgoing.ready = ready;
    }

    /// False if it has more to push.
    fn push_one(&mut self, job: &pshm::Endpoint, id: u64) -> bool {
        let Some(send) = self.outgoing.sends.get_mut(&id) else { return true };
        let mut pushed = 0;
        while send.sent < send.allowed {
            if pushed == CHUNKS_PER_PUSH {
                // No room will be announced, so a waiting thread must not sleep.
                self.reports.has_news = true;
                return false;
            }
            pushed += 1;
            match send.push_chunk(job.request(send.to.into(), wire::CHUNK).args(&halves(id))) {
                Ok(()) => {}
                Err(pshm::Error::WouldBlock) => return false,
                Err(error) => {
                    tell(job, send.to, wire::ABORTED, id);
                    self.end_send(id, number_of(error));
                    return true;
                }
            }
        }
        if send.sent == send.buffers.len() && send.awaits == Awaits::Nothing {
            self.end_send(id, 0);
        }
        true
    }

    pub(super) fn end_send(&mut self, id: u64, error: c_int) {
        if let Some(send) = self.outgoing.sends.remove(&id) {
            self.report(send.report, error);
        }
    }

    pub(super) fn note_closed(&mut self, peer: Peer) {
        self.outgoing.closed.insert(peer);
    }

    /// A send that needs no match completes by itself. For any other, the receiver decides.
    pub(super) fn cancel_send(&mut self, job: &pshm::Endpoint, port: u16, context: Context) {
        let needs_match = |send: &Send| send.awaits == Awaits::Match || send.buffers.len() > EAGER_LEN;
        let is_meant = |send: &Send| (send.report.port, send.report.context) == (port, context) && needs_match(send);
        if let Some((&id, send)) = self.outgoing.sends.iter().find(|(_, send)| is_meant(send)) {
            tell(job, send.to, wire::CANCEL, id);
        }
    }

    pub(super) fn fail_sends_to(&mut self, rank: u16) {
        let ids = Vec::from_iter(self.outgoing.sends.iter().filter(|(_, send)| send.to == rank).map(|(&id, _)| id));
        ids.into_iter().for_each(|id| self.end_send(id, FI_EHOSTUNREACH));
    }

    pub(super) fn abort_sends_from(&mut self, job: &pshm::Endpoint, port: u16) {
        self.outgoing.sends.retain(|&id, send| {
            let is_aborted = send.report.port == port;
            is_aborted.then(|| tell(job, send.to, wire::ABORTED, id)).is_none()
        });
    }
}
