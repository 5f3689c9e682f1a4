//! Everything that can go wrong, with its remedy.

use std::io;

/// The result of a pshm call.
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// Why a call failed. Unless a variant says otherwise, the call has done nothing.
///
/// Its message gives the cause and the remedy. Variants that hold only a rank, an id or a name can be compared whole.
/// Those marked as non-exhaustive may gain fields, so match them with `..`:
///
/// ```
/// use pshm::{Deadline, Error};
///
/// let endpoint = pshm::Endpoint::join()?;
/// assert_eq!(endpoint.recv_by(Deadline::NOW).unwrap_err(), Error::WouldBlock);
/// assert!(matches!(endpoint.send(7, b"hello"), Err(Error::NoSuchRank { rank: 7, .. })));
/// # Ok::<(), Error>(())
/// ```
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
// With a narrower tag, moving a result takes unaligned copies, which stall.
#[repr(u64)]
#[allow(missing_docs, reason = "the messages show what each field means")]
pub enum Error {
    /// A rank's process ended, or called `exec`, without leaving the job.
    #[error("rank {rank} died; carry on without it or restart the job")]
    Died { rank: usize },
    /// A rank dropped its endpoint.
    #[error("rank {rank} has left the job; see why it did, and have it stay for as long as others need it")]
    Left { rank: usize },
    /// The deadline passed. On the thread that made the call, and until its next time-out, the message also names the
    /// call and whom it waited for.
    #[error("the deadline passed{}", crate::time_out::details())]
    TimedOut,
    /// A call that was told not to wait would have had to.
    #[error("the call would have to wait; try again later or allow it time, and in a job poll meanwhile")]
    WouldBlock,
    /// Some ranks had not joined when the first deadline passed.
    #[error("joining timed out: {} {}, or raise PSHM_JOIN_TIMEOUT{}", list_ranks(.missing), absence(*.is_again), blame_launcher(.launcher))]
    #[non_exhaustive]
    JoinTimedOut {
        missing: Vec<usize>,
        #[doc(hidden)]
        launcher: Option<&'static str>,
        /// The job has run before.
        #[doc(hidden)]
        is_again: bool,
    },
    /// A living member already has this rank.
    #[error("process {ours} cannot join as rank {rank}, which process {theirs} has; choose another rank or job name")]
    #[non_exhaustive]
    RankTaken { rank: usize, ours: u32, theirs: u32 },
    /// The job was created with another size, setting or layout version.
    #[error("{what} is {ours} here but {theirs} in the job; give every rank the same, or choose another job name")]
    #[non_exhaustive]
    Differs { what: &'static str, ours: u64, theirs: u64 },
    /// Another rank failed in [`join_through`](crate::Builder::join_through).
    #[error("global rank {rank} could not join; see its error")]
    PeerFailed { rank: usize },
    /// The function given to [`join_through`](crate::Builder::join_through) failed, or returned wrong bytes.
    #[error("the all-gather failed: {0}; it must return every rank's bytes, in the order of their ranks")]
    AllGather(Box<str>),
    /// A setting or a name cannot be read, or is missing.
    #[error("{name} is {value}; expected {expected}")]
    #[non_exhaustive]
    Setting { name: &'static str, value: Box<str>, expected: &'static str },
    /// The name belongs to another user.
    #[error(
        "the name belongs to user {owner}; choose another name (users share one only if all of them, its creator too, name a common group)"
    )]
    #[non_exhaustive]
    Denied { owner: u32 },
    /// No rank has this number.
    #[error("there is no rank {rank} in a {} of {size}; ranks count from 0", if *.is_team { "team" } else { "job" })]
    #[non_exhaustive]
    NoSuchRank {
        rank: usize,
        size: usize,
        #[doc(hidden)]
        is_team: bool,
    },
    /// A count or a length is past its limit.
    #[error("{what} is {value}, but at most {limit} is allowed{}", way_past(what))]
    #[non_exhaustive]
    TooLarge { what: &'static str, value: usize, limit: usize },
    /// A message is longer than the buffer or the receive limit. It stays queued.
    #[error("rank {rank}'s message has {len} bytes, and there is room for {limit}; use recv_into with a larger buffer")]
    #[non_exhaustive]
    TooLong { rank: usize, len: usize, limit: usize },
    /// A queued message was dropped before it could be sent.
    #[error("the message was purged before there was room for it; flush before purging or leaving")]
    Purged,
    /// The rank has not created its window.
    #[error("rank {rank} has no window; create it there, then pass a barrier")]
    NoWindow { rank: usize },
    /// A range does not lie inside a window, a block or a device buffer.
    #[error("{len} bytes at offset {offset} do not fit in {size}; check the range against len()")]
    #[non_exhaustive]
    OutOfRange { offset: usize, len: usize, size: usize },
    /// An atomic's offset is not a multiple of its size.
    #[error("an atomic of {size} bytes cannot be at offset {offset}; use a multiple of {size}")]
    #[non_exhaustive]
    Misaligned { offset: usize, size: usize },
    /// A handler is already registered under this id.
    #[error("handler id {id} is taken; choose another, or let pshm assign one")]
    HandlerTaken { id: u16 },
    /// A message named a handler that is not registered. That message is dropped.
    #[error("rank {rank} sent a {kind} for handler {id}, which is not registered; register it before peers send")]
    #[non_exhaustive]
    NoHandler { rank: usize, kind: &'static str, id: u16 },
    /// A handler that this call ran returned an error.
    #[error("a handler failed: {0}")]
    Handler(Box<Error>),
    /// A handler made a call that could wait or poll.
    #[error("a handler may not wait or poll; reply, or use Deadline::NOW")]
    InHandler,
    /// Calls were made in an order that has no meaning.
    #[error("{0}")]
    Misuse(&'static str),
    /// Ranks disagree about a collective. After a barrier or an exchange has said so, they agree again.
    #[error("ranks disagree about a collective: {0}; every rank must make the same calls in the same order")]
    Mismatch(Box<str>),
    /// A rank gave up half way through a collective, or dropped the team. That ends the team's collectives.
    #[error("rank {rank} gave up on a collective, or dropped the team; shrink the team to get a new one")]
    Abandoned { rank: usize },
    /// A store or an object already has this name.
    #[error("{name:?} exists already; open or find it, or remove it first")]
    Exists { name: Box<str> },
    /// No store or partition has this name.
    #[error("{name:?} does not exist; create it, or wait for it with a deadline")]
    NotFound { name: Box<str> },
    /// The name leads to something else than a store. It is left as it is.
    #[error("the file at that name is not a store; choose another name")]
    NotAStore,
    /// The store's format is one that this release does not know.
    #[error("the store has format version {theirs}, and this pshm reads up to version {ours}; use a later release")]
    #[non_exhaustive]
    StoreVersion { ours: u64, theirs: u64 },
    /// An object or a channel has another kind, type or length than the one asked for.
    #[error("{0}; ask for what it is, use another name, or destroy it first")]
    WrongType(Box<str>),
    /// An unnamed block has been freed, or never existed.
    #[error("the store has no block with that id at offset {offset}; it may have been freed")]
    #[non_exhaustive]
    Stale { offset: u64 },
    /// A mutex's value has not been repaired since its holder died or panicked.
    #[error("a holder of the mutex died or panicked; repair its value, then call mark_repaired")]
    OwnerDied,
    /// A party of a store's barrier has died, or the barrier was reset during the wait.
    #[error("a party of the barrier died, or it was reset; call reset once a replacement is ready")]
    PartyDied,
    /// A channel or a partition was created with another value of the method `what`, of [`Channel`](crate::Channel) or
    /// [`PartitionOptions`](crate::gpu::PartitionOptions).
    #[error(
        "{what} is {ours} here but {theirs} in the channel or partition; give the same, omit it, or choose another name"
    )]
    #[non_exhaustive]
    Conflict { what: &'static str, ours: Box<str>, theirs: Box<str> },
    /// There is no CUDA in this build, no driver, no GPU, or none of that name.
    #[error("no GPU: {0}")]
    NoGpu(Box<str>),
    /// A GPU or its driver refused a call.
    #[error("{0}")]
    Gpu(Box<str>),
    /// Memory is short.
    #[error("{needed} bytes are needed but {limit} leaves {free}; raise that limit or ask for less")]
    #[non_exhaustive]
    NoMemory { needed: u64, free: u64, limit: &'static str },
    /// Shared memory holds a value that the protocol never writes.
    #[error("shared memory is damaged ({0}); look for a stray write, and start a new job, channel or store")]
    Damaged(&'static str),
    /// The handle was inherited through `fork`.
    #[error("this handle belongs to the parent process; a forked child must join or open for itself")]
    Forked,
    /// A system call failed.
    #[error("cannot {action}: {}", io::Error::from_raw_os_error(*.errno))]
    #[non_exhaustive]
    Os { action: &'static str, errno: i32 },
    /// A rank has revoked the team, or begun to shrink it.
    #[error("rank {rank} revoked the team; shrink it to go on")]
    Revoked { rank: usize },
    /// The operation was cancelled, and has done nothing.
    #[error("the operation was cancelled; start it again if it is still needed")]
    Cancelled,
    /// A call will get no further answer: its server has died with it, or has let it go.
    #[error("the call's server {} before it gave this answer; call again if that is safe", if *.server_died { "died" } else { "dropped or finished it" })]
    #[non_exhaustive]
    Unanswered { server_died: bool },
    /// A store cannot grow while anybody has it open.
    #[error("the store is open; close it in every process, this one too, before it grows")]
    InUse,
}

impl Error {
    pub(crate) fn setting(name: &'static str, value: impl std::fmt::Debug, expected: &'static str) -> Self {
        Self::Setting { name, value: format!("{value:?}").into(), expected }
    }

    pub(crate) fn unset(name: &'static str, expected: &'static str) -> Self {
        Self::Setting { name, value: "not set".into(), expected }
    }

    /// For one more of something than there is room for.
    pub(crate) const fn too_many(what: &'static str, limit: usize) -> Self {
        Self::TooLarge { what, value: limit + 1, limit }
    }

    pub(crate) fn conflict(what: &'static str, ours: impl std::fmt::Debug, theirs: impl std::fmt::Debug) -> Self {
        Self::Conflict { what, ours: format!("{ours:?}").into(), theirs: format!("{theirs:?}").into() }
    }

    /// A time-out of a call that `wait` describes.
    #[cold]
    pub(crate) fn timed_out(wait: impl std::fmt::Display) -> Self {
        crate::time_out::note(wait);
        Self::TimedOut
    }

    /// If this is a time-out, describes its wait anew.
    #[cold]
    pub(crate) fn after(self, wait: impl std::fmt::Display) -> Self {
        if self == Self::TimedOut { Self::timed_out(wait) } else { self }
    }

    /// Makes a tracing event of it. Calls that were told not to wait fail too often for that.
    #[cold]
    pub(crate) fn trace(&self) {
        if *self != Self::WouldBlock {
            tracing::debug!(error = %self, "a call failed");
        }
    }

    /// Checks `value` against its limit.
    #[inline]
    pub(crate) fn at_most(what: &'static str, value: usize, limit: usize) -> Result<()> {
        if value > limit { Err(Self::TooLarge { what, value, limit }) } else { Ok(()) }
    }

    /// Checks that `len` bytes at `offset` lie within `size`.
    #[inline]
    pub(crate) fn within(offset: usize, len: usize, size: usize) -> Result<()> {
        let fits = offset.checked_add(len).is_some_and(|end| end <= size);
        if fits { Ok(()) } else { Err(Self::OutOfRange { offset, len, size }) }
    }

    /// Checks a setting, if the caller has chosen it, against the creator's.
    pub(crate) fn same<T: PartialEq + std::fmt::Debug>(what: &'static str, ours: &Option<T>, theirs: &T) -> Result<()> {
        ours.as_ref().filter(|&ours| ours != theirs).map_or(Ok(()), |ours| Err(Self::conflict(what, ours, theirs)))
    }
}

/// An error in one word. A result with it comes back in registers, where one with `Error` goes through memory.
pub struct Boxed(pub Box<Error>);

impl<Cause: Into<Error>> From<Cause> for Boxed {
    #[cold]
    fn from(cause: Cause) -> Self {
        Self(Box::new(cause.into()))
    }
}

impl Boxed {
    #[cold]
    pub fn unbox(self) -> Error {
        *self.0
    }
}

fn absence(is_again: bool) -> &'static str {
    match is_again {
        false => "never arrived; start every rank",
        true => "did not join again; have the survivors of the earlier job call rejoin and start the others",
    }
}

fn blame_launcher(launcher: &Option<&str>) -> String {
    let blame = |name| {
        format!(
            ". The ranks were taken from {name}'s variables; if it did not start this program, set PSHM_SIZE=1 or use `pshm run`"
        )
    };
    launcher.map(blame).unwrap_or_default()
}

/// What has no such limit, for the limits that a message can meet.
fn way_past(what: &str) -> &'static str {
    match what {
        PAYLOAD_LENGTH => "; a plain `send`, a Long message and a shared buffer can be of any length",
        UNWAITING_LENGTH => "; a send that may wait can be of any length, and so can a shared buffer",
        HEADER_LENGTH => "; borrow the rest on the GPU",
        SAMPLE_LENGTH => "; create the channel with more memory",
        RECEIVED_LENGTH => "; it stays queued for a larger buffer",
        _ => "",
    }
}

pub const RECEIVED_LENGTH: &str = "the length of the message to receive";
pub const PAYLOAD_LENGTH: &str = "the payload's length";
pub const HEADER_LENGTH: &str = "the length of a GPU sample's header";
pub const SAMPLE_LENGTH: &str = "the sample's length in bytes";
pub const UNWAITING_LENGTH: &str = "the length of a message that is sent without waiting";

/// "rank 3", or "ranks 1, 4-9".
pub fn list_ranks(ranks: &[usize]) -> String {
    let runs = ranks.chunk_by(|a, b| a + 1 == *b).map(|run| match run {
        [first, .., last] => format!("{first}-{last}"),
        _ => run[0].to_string(),
    });
    let plural = if ranks.len() == 1 { "" } else { "s" };
    format!("rank{plural} {}", runs.collect::<Vec<_>>().join(", "))
}
