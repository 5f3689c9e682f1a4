//! The error numbers. They never change: a new one goes at the end.

use std::ffi::{CStr, c_int};

use pshm::Error;

/// Success. Each error number is positive; `pshm_strerror` says what it means.
pub const PSHM_OK: c_int = 0;
/// A pointer that the call needs is NULL.
pub const PSHM_ERR_NULL: c_int = 1;
pub const PSHM_ERR_ARGUMENT: c_int = 2;
/// A bug in pshm. The handle may be of no further use.
pub const PSHM_ERR_PANIC: c_int = 3;
/// A failure that has no number of its own.
pub const PSHM_ERR_OTHER: c_int = 4;
pub const PSHM_ERR_DIED: c_int = 5;
pub const PSHM_ERR_LEFT: c_int = 6;
pub const PSHM_ERR_TIMED_OUT: c_int = 7;
pub const PSHM_ERR_WOULD_BLOCK: c_int = 8;
pub const PSHM_ERR_JOIN_TIMED_OUT: c_int = 9;
pub const PSHM_ERR_RANK_TAKEN: c_int = 10;
pub const PSHM_ERR_DIFFERS: c_int = 11;
pub const PSHM_ERR_PEER_FAILED: c_int = 12;
pub const PSHM_ERR_ALL_GATHER: c_int = 13;
pub const PSHM_ERR_SETTING: c_int = 14;
pub const PSHM_ERR_DENIED: c_int = 15;
pub const PSHM_ERR_NO_SUCH_RANK: c_int = 16;
pub const PSHM_ERR_TOO_LARGE: c_int = 17;
pub const PSHM_ERR_TOO_LONG: c_int = 18;
pub const PSHM_ERR_PURGED: c_int = 19;
pub const PSHM_ERR_NO_WINDOW: c_int = 20;
pub const PSHM_ERR_OUT_OF_RANGE: c_int = 21;
pub const PSHM_ERR_MISALIGNED: c_int = 22;
pub const PSHM_ERR_HANDLER_TAKEN: c_int = 23;
pub const PSHM_ERR_NO_HANDLER: c_int = 24;
pub const PSHM_ERR_HANDLER: c_int = 25;
pub const PSHM_ERR_IN_HANDLER: c_int = 26;
pub const PSHM_ERR_MISUSE: c_int = 27;
pub const PSHM_ERR_MISMATCH: c_int = 28;
pub const PSHM_ERR_ABANDONED: c_int = 29;
pub const PSHM_ERR_EXISTS: c_int = 30;
pub const PSHM_ERR_NOT_FOUND: c_int = 31;
pub const PSHM_ERR_NOT_A_STORE: c_int = 32;
pub const PSHM_ERR_STORE_VERSION: c_int = 33;
pub const PSHM_ERR_WRONG_TYPE: c_int = 34;
pub const PSHM_ERR_STALE: c_int = 35;
pub const PSHM_ERR_OWNER_DIED: c_int = 36;
pub const PSHM_ERR_PARTY_DIED: c_int = 37;
pub const PSHM_ERR_CONFLICT: c_int = 38;
pub const PSHM_ERR_NO_GPU: c_int = 39;
pub const PSHM_ERR_GPU: c_int = 40;
pub const PSHM_ERR_NO_MEMORY: c_int = 41;
pub const PSHM_ERR_DAMAGED: c_int = 42;
pub const PSHM_ERR_FORKED: c_int = 43;
/// A system call failed, and `errno` is set.
pub const PSHM_ERR_OS: c_int = 44;
pub const PSHM_ERR_REVOKED: c_int = 45;
pub const PSHM_ERR_CANCELLED: c_int = 46;
/// A call will get no further answer. `pshm_last_error_server_died` says why.
pub const PSHM_ERR_UNANSWERED: c_int = 47;
pub const PSHM_ERR_IN_USE: c_int = 48;

pub(super) fn number_of(error: &Error) -> c_int {
    match error {
        Error::Died { .. } => PSHM_ERR_DIED,
        Error::Left { .. } => PSHM_ERR_LEFT,
        Error::TimedOut => PSHM_ERR_TIMED_OUT,
        Error::WouldBlock => PSHM_ERR_WOULD_BLOCK,
        Error::JoinTimedOut { .. } => PSHM_ERR_JOIN_TIMED_OUT,
        Error::RankTaken { .. } => PSHM_ERR_RANK_TAKEN,
        Error::Differs { .. } => PSHM_ERR_DIFFERS,
        Error::PeerFailed { .. } => PSHM_ERR_PEER_FAILED,
        Error::AllGather(_) => PSHM_ERR_ALL_GATHER,
        Error::Setting { .. } => PSHM_ERR_SETTING,
        Error::Denied { .. } => PSHM_ERR_DENIED,
        Error::NoSuchRank { .. } => PSHM_ERR_NO_SUCH_RANK,
        Error::TooLarge { .. } => PSHM_ERR_TOO_LARGE,
        Error::TooLong { .. } => PSHM_ERR_TOO_LONG,
        Error::Purged => PSHM_ERR_PURGED,
        Error::NoWindow { .. } => PSHM_ERR_NO_WINDOW,
        Error::OutOfRange { .. } => PSHM_ERR_OUT_OF_RANGE,
        Error::Misaligned { .. } => PSHM_ERR_MISALIGNED,
        Error::HandlerTaken { .. } => PSHM_ERR_HANDLER_TAKEN,
        Error::NoHandler { .. } => PSHM_ERR_NO_HANDLER,
        Error::Handler(_) => PSHM_ERR_HANDLER,
        Error::InHandler => PSHM_ERR_IN_HANDLER,
        Error::Misuse(_) => PSHM_ERR_MISUSE,
        Error::Mismatch(_) => PSHM_ERR_MISMATCH,
        Error::Abandoned { .. } => PSHM_ERR_ABANDONED,
        Error::Exists { .. } => PSHM_ERR_EXISTS,
        Error::NotFound { .. } => PSHM_ERR_NOT_FOUND,
        Error::NotAStore => PSHM_ERR_NOT_A_STORE,
        Error::StoreVersion { .. } => PSHM_ERR_STORE_VERSION,
        Error::WrongType(_) => PSHM_ERR_WRONG_TYPE,
        Error::Stale { .. } => PSHM_ERR_STALE,
        Error::OwnerDied => PSHM_ERR_OWNER_DIED,
        Error::PartyDied => PSHM_ERR_PARTY_DIED,
        Error::Conflict { .. } => PSHM_ERR_CONFLICT,
        Error::NoGpu(_) => PSHM_ERR_NO_GPU,
        Error::Gpu(_) => PSHM_ERR_GPU,
        Error::NoMemory { .. } => PSHM_ERR_NO_MEMORY,
        Error::Damaged(_) => PSHM_ERR_DAMAGED,
        Error::Forked => PSHM_ERR_FORKED,
        Error::Os { .. } => PSHM_ERR_OS,
        Error::Revoked { .. } => PSHM_ERR_REVOKED,
        Error::Cancelled => PSHM_ERR_CANCELLED,
        Error::Unanswered { .. } => PSHM_ERR_UNANSWERED,
        Error::InUse => PSHM_ERR_IN_USE,
        _ => PSHM_ERR_OTHER,
    }
}

pub(super) fn meaning_of(number: c_int) -> &'static CStr {
    match number {
        PSHM_OK => c"success",
        PSHM_ERR_NULL => c"an argument is NULL",
        PSHM_ERR_ARGUMENT => c"an argument is not valid",
        PSHM_ERR_PANIC => c"pshm has a bug",
        PSHM_ERR_OTHER => c"the call failed",
        PSHM_ERR_DIED => c"a rank died",
        PSHM_ERR_LEFT => c"a rank has left the job",
        PSHM_ERR_TIMED_OUT => c"the timeout passed",
        PSHM_ERR_WOULD_BLOCK => c"the call would have to wait",
        PSHM_ERR_JOIN_TIMED_OUT => c"some ranks did not join in time",
        PSHM_ERR_RANK_TAKEN => c"another process has this rank",
        PSHM_ERR_DIFFERS => c"the job has other settings",
        PSHM_ERR_PEER_FAILED => c"another rank could not join",
        PSHM_ERR_ALL_GATHER => c"the all-gather failed",
        PSHM_ERR_SETTING => c"a setting or a name is not valid",
        PSHM_ERR_DENIED => c"the name belongs to another user",
        PSHM_ERR_NO_SUCH_RANK => c"there is no such rank",
        PSHM_ERR_TOO_LARGE => c"a count or a length is past its limit",
        PSHM_ERR_TOO_LONG => c"the message is longer than the room for it",
        PSHM_ERR_PURGED => c"the message was purged before it was sent",
        PSHM_ERR_NO_WINDOW => c"the rank has no window",
        PSHM_ERR_OUT_OF_RANGE => c"the range lies outside the window, block or buffer",
        PSHM_ERR_MISALIGNED => c"the atomic is not aligned",
        PSHM_ERR_HANDLER_TAKEN => c"the handler id is taken",
        PSHM_ERR_NO_HANDLER => c"a message named a handler that is not registered",
        PSHM_ERR_HANDLER => c"a handler failed",
        PSHM_ERR_IN_HANDLER => c"a handler may not wait or poll",
        PSHM_ERR_MISUSE => c"the calls were made in an order that has no meaning",
        PSHM_ERR_MISMATCH => c"ranks disagree about a collective",
        PSHM_ERR_ABANDONED => c"a rank gave up on a collective, or freed the team",
        PSHM_ERR_EXISTS => c"the name exists already",
        PSHM_ERR_NOT_FOUND => c"the name does not exist",
        PSHM_ERR_NOT_A_STORE => c"the file is not a store",
        PSHM_ERR_STORE_VERSION => c"the store has a later format",
        PSHM_ERR_WRONG_TYPE => c"the object has another kind, type or length",
        PSHM_ERR_STALE => c"the store has no such block",
        PSHM_ERR_OWNER_DIED => c"a holder of the mutex died",
        PSHM_ERR_PARTY_DIED => c"a party of the barrier died, or it was reset",
        PSHM_ERR_CONFLICT => c"the partition or channel has other settings",
        PSHM_ERR_NO_GPU => c"there is no GPU",
        PSHM_ERR_GPU => c"the GPU or its driver refused a call",
        PSHM_ERR_NO_MEMORY => c"memory is short",
        PSHM_ERR_DAMAGED => c"shared memory is damaged",
        PSHM_ERR_FORKED => c"the handle belongs to the parent process",
        PSHM_ERR_OS => c"a system call failed",
        PSHM_ERR_REVOKED => c"a rank revoked the team",
        PSHM_ERR_CANCELLED => c"the operation was cancelled",
        PSHM_ERR_UNANSWERED => c"the call will get no further answer",
        PSHM_ERR_IN_USE => c"the store is open",
        _ => c"not an error number of pshm",
    }
}
