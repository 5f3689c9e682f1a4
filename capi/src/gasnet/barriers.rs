//! GASNet-1's barriers. The client calls them from one thread at a time.

use std::ffi::c_int;
use std::sync::OnceLock;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};

use pshm::{Atomic64, Deadline, Endpoint, Error};

use super::failure::{BARRIER_MISMATCH, NOT_READY, OK};
use super::fatal::{endpoint, fatal, give_up};
use super::wait;

/// As in `gasnet_extended.h`.
const ANONYMOUS: c_int = 1;
const MISMATCH: c_int = 2;
const UNNAMED: c_int = 4;

/// The two words of `FORCED` follow the waits' part of the common region.
pub const COMMON_LEN: usize = 2 * size_of::<u64>();

/// The last even and odd barriers in which a node forced a mismatch. No node is two ahead of another.
static FORCED: OnceLock<[Atomic64<'static>; 2]> = OnceLock::new();
/// How many barriers this node has notified, and whether the last is still open.
static NUMBER: AtomicU64 = AtomicU64::new(0);
static IS_OPEN: AtomicBool = AtomicBool::new(false);
/// The last barrier's id, or more than `u32::MAX` if it had none.
static RESULT: AtomicU64 = AtomicU64::new(u64::MAX);

pub fn prepare(endpoint: &'static Endpoint) -> pshm::Result<()> {
    let word = |index| endpoint.common()?.atomic64(wait::COMMON_LEN + index * size_of::<u64>());
    _ = FORCED.set([word(0)?, word(1)?]);
    Ok(())
}

fn forced(number: u64) -> Atomic64<'static> {
    FORCED.get().expect("attaching has set it")[number as usize % 2]
}

fn name(id: c_int, flags: c_int) -> Option<u32> {
    (flags & (ANONYMOUS | UNNAMED) == 0).then_some(id as u32)
}

pub fn check_none_is_open() {
    if IS_OPEN.load(Relaxed) {
        fatal("a barrier is still open; follow each gasnet_barrier_notify with gasnet_barrier_wait");
    }
}

#[unsafe(no_mangle)]
extern "C" fn pshm_gasnet_barrier_notify(id: c_int, flags: c_int) {
    let _library = pshm::checker::enter_library();
    let (endpoint, number) = (endpoint(), NUMBER.load(Relaxed) + 1);
    check_none_is_open();
    NUMBER.store(number, Relaxed);
    IS_OPEN.store(true, Relaxed);
    if flags & MISMATCH != 0 {
        // A forked child shares these words.
        endpoint.status(0).unwrap_or_else(|error| give_up(error));
        forced(number).store(number);
    }
    endpoint.barrier_notify(name(id, flags)).unwrap_or_else(|error| give_up(error));
    wait::poll_on_arrival();
}

#[inline(always)]
fn finish(id: c_int, flags: c_int, deadline: Deadline) -> c_int {
    if !IS_OPEN.load(Relaxed) {
        fatal("no barrier is open; call gasnet_barrier_notify before each gasnet_barrier_wait");
    }
    let (agreed, ids_differ) = match endpoint().barrier_wait_by(deadline) {
        Ok(agreed) => (agreed, false),
        Err(Error::Mismatch(_)) => (None, true),
        Err(Error::WouldBlock) => return NOT_READY,
        Err(error) => give_up(error),
    };
    IS_OPEN.store(false, Relaxed);
    RESULT.store(agreed.map_or(u64::MAX, u64::from), Relaxed);
    let number = NUMBER.load(Relaxed);
    let is_misnamed = agreed.zip(name(id, flags)).is_some_and(|(agreed, own)| agreed != own);
    let is_forced = flags & MISMATCH != 0 || forced(number).load() == number;
    if ids_differ || is_misnamed || is_forced { BARRIER_MISMATCH } else { OK }
}

#[unsafe(no_mangle)]
extern "C" fn pshm_gasnet_barrier_wait(id: c_int, flags: c_int) -> c_int {
    let _library = pshm::checker::enter_library();
    finish(id, flags, Deadline::NEVER)
}

#[unsafe(no_mangle)]
extern "C" fn pshm_gasnet_barrier_try(id: c_int, flags: c_int) -> c_int {
    let _library = pshm::checker::enter_library();
    let outcome = finish(id, flags, Deadline::NOW);
    if outcome == NOT_READY {
        wait::pshm_gasnet_poll();
    }
    outcome
}

#[unsafe(no_mangle)]
extern "C" fn pshm_gasnet_barrier_result(id: Option<&mut std::mem::MaybeUninit<c_int>>) -> c_int {
    let Ok(agreed) = u32::try_from(RESULT.load(Relaxed)) else { return 1 };
    if let Some(id) = id {
        id.write(agreed as c_int);
    }
    0
}
