//! Receiving messages: the program's calls, and what arrives for them.

use std::ffi::c_int;

use super::matching::{Body, Message, Pattern, Posted, Role, Target, describe, index_of};
use super::reports::Completion;
use super::wire::{self, Awaits, EAGER_LEN, Envelope, tell};
use super::{Buffers, Call, Engine, Peer, RECEIVE_FLAGS, RECEIVING, port_in};
use crate::abi::*;
use crate::object::{Result, require};

/// A message that is not short.
pub struct Incoming {
    envelope: Envelope,
    arrived: usize,
    awaits: Awaits,
    /// What has arrived before there was a target.
    early: Vec<u8>,
    target: Option<Target>,
    /// Why the rest will never come, or 0.
    error: c_int,
}

type Key = (u16, u64);

impl Engine {
    #[inline(always)]
    pub fn receive(&mut self, job: &pshm::Endpoint, number: u16, buffers: Buffers, call: Call) -> Result<()> {
        let port = port_in(&mut self.ports, number).expect("it is open");
        port.check_use(call.kind | FI_RECV)?;
        let (known, defaults) = match (call.kind, port.default_flags[RECEIVING]) {
            (FI_TAGGED, defaults) => {
                (RECEIVE_FLAGS ^ FI_MULTI_RECV | FI_PEEK | FI_CLAIM | FI_DISCARD, defaults & !FI_MULTI_RECV)
            }
            (_, defaults) => (RECEIVE_FLAGS, defaults),
        };
        let flags = call.flags.unwrap_or(defaults);
        // Open MPI sets `FI_REMOTE_CQ_DATA` here too, where it means nothing.
        require(flags & !(known | FI_MORE | FI_REMOTE_CQ_DATA) == 0, FI_EBADFLAGS)?;
        let wants_entry = port.outlets[RECEIVING].wants_entry(flags);
        let mut target = Target { buffers, context: call.context, wants_entry, role: Role::Whole };
        if flags & (FI_PEEK | FI_CLAIM) == FI_CLAIM {
            return self.receive_claimed(job, number, target, flags);
        }
        let is_directed = port.capabilities & FI_DIRECTED_RECV != 0 && call.address != FI_ADDR_UNSPEC;
        let from = is_directed.then(|| self.tables[port.table].get(call.address)).transpose()?;
        let pattern = Pattern { from, tag: call.tag, ignore: call.ignore };
        if flags & (FI_PEEK | FI_DISCARD) != 0 {
            return self.peek(job, number, pattern, target, flags);
        }
        if flags & FI_MULTI_RECV != 0 {
            require(target.buffers.is_contiguous(), FI_EINVAL)?;
            target.role = port.inbox.share(port.least_room);
        }
        let unexpected = &mut port.inbox.unexpected[index_of(call.kind)];
        match unexpected.front() {
            None if !is_lost(&self.has_gone, from) => {
                port.inbox.posted[index_of(call.kind)].push_back(Posted { pattern, target })
            }
            // A stream of short messages comes this way.
            Some(&Message { envelope, body: Body::Here(ref payload) })
                if pattern.accepts(&envelope) && target.role == Role::Whole =>
            {
                target.buffers.write(0, payload);
                unexpected.pop_front();
                port.inbox.finish(&mut self.reports, &port.outlets[RECEIVING], &target, &envelope, 0);
            }
            _ => self.match_or_post(job, number, call.kind, Posted { pattern, target }),
        }
        Ok(())
    }

    #[inline(never)]
    fn match_or_post(&mut self, job: &pshm::Endpoint, number: u16, kind: u64, Posted { pattern, mut target }: Posted) {
        let mut passed = 0;
        loop {
            let port = port_in(&mut self.ports, number).expect("it is open");
            let unexpected = &mut port.inbox.unexpected[index_of(kind)];
            let Some(skipped) = unexpected.range(passed..).position(|message| pattern.accepts(&message.envelope))
            else {
                let posted = Posted { pattern, target };
                if is_lost(&self.has_gone, pattern.from) {
                    return port.inbox.abandon(
                        &mut self.reports,
                        &port.outlets[RECEIVING],
                        kind,
                        &posted,
                        FI_EHOSTUNREACH,
                    );
                }
                return port.inbox.posted[index_of(kind)].push_back(posted);
            };
            passed += skipped;
            let message = unexpected.remove(passed).expect("it has just been found");
            let (part, rest) = port.inbox.split(target, message.envelope.len);
            self.deliver(job, message, part);
            let Some(rest) = rest else { return };
            target = rest;
        }
    }

    #[cold]
    fn peek(&mut self, job: &pshm::Endpoint, number: u16, pattern: Pattern, target: Target, flags: u64) -> Result<()> {
        let port = port_in(&mut self.ports, number).expect("it is open");
        require(flags & FI_PEEK != 0 && flags & (FI_CLAIM | FI_DISCARD) != FI_CLAIM | FI_DISCARD, FI_EBADFLAGS)?;
        require(
            flags & FI_CLAIM == 0 || (target.context != 0 && !port.inbox.claimed.contains_key(&target.context)),
            FI_EINVAL,
        )?;
        let (unexpected, outlet) = (&mut port.inbox.unexpected[index_of(FI_TAGGED)], &port.outlets[RECEIVING]);
        let Some(index) = unexpected.iter().position(|message| pattern.accepts(&message.envelope)) else {
            let error = if is_lost(&self.has_gone, pattern.from) { FI_EHOSTUNREACH } else { FI_ENOMSG };
            self.reports.enter(outlet, Completion::bare(target.context, FI_RECV | FI_TAGGED, error));
            return Ok(());
        };
        // A peek has no other result than its entry, so it always gets one.
        self.reports.enter(outlet, describe(&unexpected[index].envelope, target.context));
        match (flags & (FI_CLAIM | FI_DISCARD) != 0).then(|| unexpected.remove(index)).flatten() {
            Some(message) if flags & FI_CLAIM != 0 => _ = port.inbox.claimed.insert(target.context, message),
            Some(message) => self.deliver(job, message, Target { role: Role::Discard, ..target }),
            None => {}
        }
        Ok(())
    }

    #[cold]
    fn receive_claimed(&mut self, job: &pshm::Endpoint, number: u16, mut target: Target, flags: u64) -> Result<()> {
        let port = port_in(&mut self.ports, number).expect("it is open");
        let message = port.inbox.claimed.remove(&target.context).ok_or(FI_EINVAL)?;
        if flags & FI_DISCARD != 0 {
            target.role = Role::Discard;
            self.reports.complete(
                &port.outlets[RECEIVING],
                target.wants_entry,
                describe(&message.envelope, target.context),
            );
        }
        self.deliver(job, message, target);
        Ok(())
    }

    pub(super) fn cancel_receive(&mut self, number: u16, context: Context) -> bool {
        let port = port_in(&mut self.ports, number).expect("it is open");
        for kind in [FI_MSG, FI_TAGGED] {
            let all = &mut port.inbox.posted[index_of(kind)];
            if let Some(posted) =
                all.iter().position(|it| it.target.context == context).and_then(|index| all.remove(index))
            {
                port.inbox.abandon(&mut self.reports, &port.outlets[RECEIVING], kind, &posted, FI_ECANCELED);
                return true;
            }
        }
        false
    }

    /// Gives a message back to its sender, unless it has been matched or claimed.
    pub(super) fn withdraw(&mut self, job: &pshm::Endpoint, key @ (rank, id): Key) {
        let Some(&Incoming { envelope, .. }) = self.incoming.get(&key) else { return };
        let port = port_in(&mut self.ports, envelope.to_port).expect("its messages end with it");
        let unexpected = &mut port.inbox.unexpected[index_of(envelope.kind)];
        let is_meant =
            |it: &Message| it.envelope.from.rank == rank && matches!(it.body, Body::Incoming(its) if its == id);
        if let Some(index) = unexpected.iter().position(is_meant) {
            unexpected.remove(index);
            self.incoming.remove(&key);
            tell(job, rank, wire::CANCELLED, id);
        }
    }

    pub(super) fn fail_receives(&mut self, is_meant: impl Fn(Option<Peer>) -> bool, error: c_int) {
        for port in self.ports.iter_mut().flatten() {
            for kind in [FI_MSG, FI_TAGGED] {
                for posted in std::mem::take(&mut port.inbox.posted[index_of(kind)]) {
                    if is_meant(posted.pattern.from) {
                        port.inbox.abandon(&mut self.reports, &port.outlets[RECEIVING], kind, &posted, error);
                    } else {
                        port.inbox.posted[index_of(kind)].push_back(posted);
                    }
                }
            }
        }
    }

    #[inline(always)]
    pub(super) fn take_short(&mut self, job: &pshm::Endpoint, envelope: Envelope, payload: &[u8]) {
        let Some(port) = port_in(&mut self.ports, envelope.to_port) else { return turn_away(job, &envelope) };
        match port.inbox.target_for(&envelope) {
            Some(target) => {
                target.buffers.write(0, payload);
                port.inbox.finish(&mut self.reports, &port.outlets[RECEIVING], &target, &envelope, 0);
            }
            None => port.inbox.unexpected[index_of(envelope.kind)]
                .push_back(Message { envelope, body: Body::Here(smallvec::SmallVec::from_slice(payload)) }),
        }
    }

    pub(super) fn take_start(
        &mut self,
        job: &pshm::Endpoint,
        envelope: Envelope,
        id: u64,
        awaits: Awaits,
        payload: &[u8],
    ) {
        let key @ (rank, _) = (envelope.from.rank, id);
        let Some(port) = port_in(&mut self.ports, envelope.to_port) else {
            turn_away(job, &envelope);
            return tell(job, rank, wire::REFUSED, id);
        };
        let (target, mut early) = (port.inbox.target_for(&envelope), Vec::new());
        if target.is_none() {
            early.reserve_exact(envelope.len.min(EAGER_LEN));
            port.inbox.unexpected[index_of(envelope.kind)].push_back(Message { envelope, body: Body::Incoming(id) });
        } else if envelope.len > EAGER_LEN {
            tell(job, rank, wire::GO, id);
        }
        self.incoming.insert(key, Incoming { envelope, arrived: 0, awaits, early, target, error: 0 });
        self.take_chunk(job, key, payload);
    }

    pub(super) fn take_chunk(&mut self, job: &pshm::Endpoint, key: Key, payload: &[u8]) {
        let Some(incoming) = self.incoming.get_mut(&key) else { return };
        match &incoming.target {
            Some(target) => target.buffers.write(incoming.arrived, payload),
            None => incoming.early.extend_from_slice(payload),
        }
        incoming.arrived += payload.len();
        if incoming.arrived >= incoming.envelope.len {
            self.settle(job, key);
        }
    }

    /// For a message that has arrived whole: tells the sender and the program, as far as that is due.
    fn settle(&mut self, job: &pshm::Endpoint, key @ (rank, id): Key) {
        let incoming = self.incoming.get_mut(&key).expect("the caller has it");
        let is_matched = incoming.target.is_some();
        if incoming.awaits == Awaits::Arrival || (incoming.awaits == Awaits::Match && is_matched) {
            incoming.awaits = Awaits::Nothing;
            tell(job, rank, wire::DONE, id);
        }
        if is_matched {
            self.end_message(key);
        }
    }

    fn end_message(&mut self, key: Key) {
        if let Some(Incoming { envelope, target: Some(target), error, .. }) = self.incoming.remove(&key) {
            self.finish(&target, &envelope, error);
        }
    }

    fn finish(&mut self, target: &Target, envelope: &Envelope, error: c_int) {
        let port = port_in(&mut self.ports, envelope.to_port).expect("its messages end with it");
        port.inbox.finish(&mut self.reports, &port.outlets[RECEIVING], target, envelope, error);
    }

    /// Gives a message that came early its target.
    fn deliver(&mut self, job: &pshm::Endpoint, Message { envelope, body }: Message, target: Target) {
        let key @ (rank, id) = match body {
            Body::Here(payload) => {
                target.buffers.write(0, &payload);
                return self.finish(&target, &envelope, 0);
            }
            Body::Incoming(id) => (envelope.from.rank, id),
        };
        let Some(incoming) = self.incoming.get_mut(&key) else { return self.finish(&target, &envelope, FI_EOTHER) };
        if envelope.len > EAGER_LEN {
            tell(job, rank, wire::GO, id);
        }
        target.buffers.write(0, &std::mem::take(&mut incoming.early));
        incoming.target = Some(target);
        if incoming.error != 0 {
            self.end_message(key);
        } else if incoming.arrived >= envelope.len {
            self.settle(job, key);
        }
    }

    /// A message that has arrived whole stays good. One that has not fails the receive that gets it.
    pub(super) fn fail_message(&mut self, key: Key, error: c_int) {
        if let Some(incoming) = self.incoming.get_mut(&key).filter(|incoming| incoming.arrived < incoming.envelope.len)
        {
            incoming.error = error;
            if incoming.target.is_some() {
                self.end_message(key);
            }
        }
    }

    pub(super) fn fail_messages_from(&mut self, rank: u16) {
        let keys = Vec::from_iter(self.incoming.range((rank, 0)..=(rank, u64::MAX)).map(|(&key, _)| key));
        keys.into_iter().for_each(|key| self.fail_message(key, FI_EHOSTUNREACH));
    }

    pub(super) fn refuse_messages_to(&mut self, job: &pshm::Endpoint, port: u16) {
        self.incoming.retain(|&(rank, id), incoming| {
            let is_refused = incoming.envelope.to_port == port;
            is_refused.then(|| tell(job, rank, wire::REFUSED, id)).is_none()
        });
    }
}

#[cold]
fn turn_away(job: &pshm::Endpoint, envelope: &Envelope) {
    tell(job, envelope.from.rank, wire::CLOSED, envelope.to_port.into());
}

#[inline(always)]
fn is_lost(has_gone: &[bool], from: Option<Peer>) -> bool {
    from.is_some_and(|from| has_gone[usize::from(from.rank)])
}
