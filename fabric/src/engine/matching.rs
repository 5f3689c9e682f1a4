//! Which receive gets which message, and what the program is then told.

use std::collections::{HashMap, VecDeque};
use std::ffi::c_int;

use slab::Slab;
use smallvec::SmallVec;

use super::reports::{Completion, Outlet, Reports};
use super::wire::Envelope;
use super::{Buffers, Peer};
use crate::abi::*;

/// One endpoint's receives that have no message, and messages that have no receive. Each pair is for plain and for
/// tagged ones, oldest first.
#[derive(Default)]
pub struct Inbox {
    pub posted: [VecDeque<Posted>; 2],
    pub unexpected: [VecDeque<Message>; 2],
    /// By the context of the peek that claimed each.
    pub claimed: HashMap<Context, Message>,
    shared: Slab<SharedBuffer>,
}

#[inline(always)]
pub fn index_of(kind: u64) -> usize {
    usize::from(kind == FI_TAGGED)
}

#[derive(Clone, Copy)]
pub struct Pattern {
    pub from: Option<Peer>,
    pub tag: u64,
    pub ignore: u64,
}

impl Pattern {
    #[inline(always)]
    pub fn accepts(&self, envelope: &Envelope) -> bool {
        (self.tag ^ envelope.tag) & !self.ignore == 0 && self.from.is_none_or(|from| from == envelope.from)
    }
}

pub struct Posted {
    pub pattern: Pattern,
    pub target: Target,
}

/// Where a message goes, and how that is reported.
pub struct Target {
    pub buffers: Buffers,
    pub context: Context,
    pub wants_entry: bool,
    pub role: Role,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Role {
    Whole,
    /// All or a part of the buffer for several messages that has this key.
    Shared(usize),
    /// The message is dropped, and that has been reported.
    Discard,
}

/// A buffer for several messages. It goes back to the program once it is no longer posted, and none is on its way into it.
struct SharedBuffer {
    /// Those messages, and one more while it is posted.
    users: usize,
    least_room: usize,
}

pub struct Message {
    pub envelope: Envelope,
    pub body: Body,
}

pub enum Body {
    Here(SmallVec<[u8; 32]>),
    /// Among the engine's incoming messages, under its sender's number.
    Incoming(u64),
}

/// An entry that describes a message.
#[inline(always)]
pub fn describe(envelope: &Envelope, op_context: Context) -> Completion {
    let Envelope { kind, tag, data, len, .. } = *envelope;
    let flags = FI_RECV | kind | if data.is_some() { FI_REMOTE_CQ_DATA } else { 0 };
    let entry = fi_cq_tagged_entry { op_context, flags, len, buf: 0, data: data.unwrap_or(0), tag };
    Completion { entry, overflow: 0, error: 0 }
}

impl Inbox {
    pub fn share(&mut self, least_room: usize) -> Role {
        Role::Shared(self.shared.insert(SharedBuffer { users: 1, least_room }))
    }

    /// Takes the place for a message from the oldest receive that accepts it.
    #[inline(always)]
    pub fn target_for(&mut self, envelope: &Envelope) -> Option<Target> {
        let posted = &mut self.posted[index_of(envelope.kind)];
        let oldest = posted.front()?;
        if oldest.pattern.accepts(envelope) && oldest.target.role == Role::Whole {
            return posted.pop_front().map(|posted| posted.target);
        }
        self.search_for(envelope)
    }

    #[inline(never)]
    fn search_for(&mut self, envelope: &Envelope) -> Option<Target> {
        let posted = &mut self.posted[index_of(envelope.kind)];
        let index = posted.iter().position(|posted| posted.pattern.accepts(envelope))?;
        if let Some(part) = Self::part_of(&mut self.shared, &mut posted[index].target, envelope.len) {
            return Some(part);
        }
        posted.remove(index).map(|posted| posted.target)
    }

    /// As `target_for`, for a receive that has not been posted yet. Also returns what is left of that.
    pub fn split(&mut self, mut target: Target, len: usize) -> (Target, Option<Target>) {
        match Self::part_of(&mut self.shared, &mut target, len) {
            Some(part) => (part, Some(target)),
            None => (target, None),
        }
    }

    /// A part of a buffer for several messages, unless this is to be its last.
    #[inline(always)]
    fn part_of(shared: &mut Slab<SharedBuffer>, target: &mut Target, len: usize) -> Option<Target> {
        let Role::Shared(key) = target.role else { return None };
        let left = target.buffers.len().checked_sub(len.checked_next_multiple_of(8)?)?;
        (left >= shared[key].least_room.max(1)).then(|| {
            shared[key].users += 1;
            Target { buffers: target.buffers.split_off_front(len), ..*target }
        })
    }

    /// Reports a receive whose message has arrived, or has failed to.
    #[inline(always)]
    pub fn finish(
        &mut self,
        reports: &mut Reports,
        outlet: &Outlet,
        target: &Target,
        envelope: &Envelope,
        error: c_int,
    ) {
        let mut completion = Completion { error, ..describe(envelope, target.context) };
        if error != 0 {
            completion.entry.len = 0;
        } else if envelope.len > target.buffers.len() {
            completion.entry.len = target.buffers.len();
            (completion.overflow, completion.error) = (envelope.len - target.buffers.len(), FI_ETRUNC);
        }
        self.report(reports, outlet, target, completion);
    }

    /// Reports a receive that has ended without a message.
    pub fn abandon(&mut self, reports: &mut Reports, outlet: &Outlet, kind: u64, posted: &Posted, error: c_int) {
        let mut completion = Completion::bare(posted.target.context, FI_RECV | kind, error);
        completion.entry.tag = posted.pattern.tag;
        self.report(reports, outlet, &posted.target, completion);
    }

    #[inline(always)]
    fn report(&mut self, reports: &mut Reports, outlet: &Outlet, target: &Target, mut completion: Completion) {
        match target.role {
            Role::Whole => reports.complete(outlet, target.wants_entry, completion),
            Role::Discard => {}
            Role::Shared(key) => {
                self.shared[key].users -= 1;
                let is_last = self.shared[key].users == 0;
                if is_last {
                    self.shared.remove(key);
                    completion.entry.flags |= FI_MULTI_RECV;
                }
                completion.entry.buf = target.buffers.address();
                reports.complete(outlet, target.wants_entry || is_last, completion);
            }
        }
    }
}
