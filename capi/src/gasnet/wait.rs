//! Polling, and the steps of `GASNET_BLOCKUNTIL`.

use std::ffi::c_int;
use std::mem::{MaybeUninit, needs_drop};
use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::sync::atomic::{AtomicBool, AtomicU32, fence};
use std::time::{Duration, Instant};

use pshm::{Endpoint, MAX_RANKS, Waiter, Window};

use super::failure::{BAD_ARG, OK, refuse, refuse_unattached};
use super::fatal::{endpoint, give_up};
use super::state::attached;

/// A plain store, by a thread or through a peer's mapping, wakes nobody. So sleeps are bounded.
const FIRST_SLEEP: Duration = Duration::from_micros(100);
/// After a sleep that a message ended. A timer before the kernel's next tick doubles the cost of a sleep.
const FIRST_SLEEP_WHEN_WOKEN: Duration = Duration::from_millis(5);
const LONGEST_SLEEP: Duration = Duration::from_millis(20);

/// As in `gasnet_core.h`.
const WAIT_SPIN: c_int = 0;
const WAIT_SPINBLOCK: c_int = 2;
const WAIT_STORAGE: usize = 128;

/// The start of the common region holds each node's `dozing`.
pub const COMMON_LEN: usize = MAX_RANKS * size_of::<AtomicU32>();

/// Whether a poll that finds nothing gives up the processor.
static IS_POLITE: AtomicBool = AtomicBool::new(false);

/// Whether the last sleep ended before its time.
static WAS_WOKEN: AtomicBool = AtomicBool::new(false);

pub fn prepare(endpoint: &Endpoint) {
    IS_POLITE.fetch_or(endpoint.is_crowded(), Relaxed);
}

/// Not 0 if the node may be asleep in `GASNET_BLOCKUNTIL`. Only then does a put wake it, so that puts to
/// a node that sleeps in a barrier make no system calls.
pub fn dozing(endpoint: &Endpoint, node: usize) -> pshm::Result<&AtomicU32> {
    // SAFETY: the region is aligned, has `COMMON_LEN` bytes that hold only these words, and lives with the endpoint.
    Ok(unsafe { &*endpoint.common()?.as_ptr().cast::<AtomicU32>().add(node % MAX_RANKS) })
}

#[inline(never)]
pub fn poll(endpoint: &Endpoint) -> usize {
    let _library = pshm::checker::enter_library();
    endpoint.poll().unwrap_or_else(|error| give_up(error))
}

/// Follows each arrival at a collective. A node that is always the last never waits, and would run no handlers.
#[inline(always)]
pub fn poll_on_arrival() {
    poll(endpoint());
}

/// GASNet runs a node's request to itself at once, and its reply too. Some clients never poll for them.
pub fn poll_for_own_request(endpoint: &Endpoint) {
    poll(endpoint);
    poll(endpoint);
}

#[unsafe(no_mangle)]
pub extern "C" fn pshm_gasnet_poll() -> c_int {
    let Some(endpoint) = attached() else { return refuse_unattached() };
    if poll(endpoint) == 0 && IS_POLITE.load(Relaxed) {
        std::thread::yield_now();
    }
    OK
}

#[unsafe(no_mangle)]
extern "C" fn pshm_gasnet_set_waitmode(mode: c_int) -> c_int {
    if !(WAIT_SPIN..=WAIT_SPINBLOCK).contains(&mode) {
        return refuse(BAD_ARG, "the wait mode is none of GASNET_WAIT_SPIN, _BLOCK and _SPINBLOCK");
    }
    IS_POLITE.store(mode != WAIT_SPIN, Relaxed);
    OK
}

/// It lies in the macro's `pshm_gasnet_wait_t`, and is never dropped.
struct Wait {
    waiter: Waiter<'static>,
    next_sleep: Duration,
}

const _: () = assert!(size_of::<Wait>() <= WAIT_STORAGE && align_of::<Wait>() <= 8 && !needs_drop::<Wait>());

#[unsafe(no_mangle)]
extern "C" fn pshm_gasnet_wait_begin(wait: &mut MaybeUninit<Wait>) {
    wait.write(Wait { waiter: endpoint().waiter(), next_sleep: Duration::ZERO });
}

#[unsafe(no_mangle)]
extern "C" fn pshm_gasnet_wait_step(wait: &mut Wait) {
    let _library = pshm::checker::enter_library();
    if wait.waiter.is_drowsy() {
        sleep(wait);
    } else {
        wait.waiter.step(None).unwrap_or_else(|error| give_up(error));
    }
    if wait.waiter.is_drowsy() {
        doze(wait);
    }
}

#[cold]
fn sleep(wait: &mut Wait) {
    let start = Instant::now();
    wait.waiter.step(Some(wait.next_sleep)).unwrap_or_else(|error| give_up(error));
    WAS_WOKEN.store(start.elapsed() < wait.next_sleep, Relaxed);
}

/// The macro tests its condition once more after this. A put has no fence, so one that lands just now
/// may be seen only after the sleep.
#[cold]
fn doze(wait: &mut Wait) {
    let first = if WAS_WOKEN.load(Relaxed) { FIRST_SLEEP_WHEN_WOKEN } else { FIRST_SLEEP };
    wait.next_sleep = if wait.next_sleep.is_zero() { first } else { (wait.next_sleep * 2).min(LONGEST_SLEEP) };
    dozing(endpoint(), endpoint().rank()).unwrap_or_else(|error| give_up(error)).store(1, Relaxed);
    fence(SeqCst);
}

/// Follows a put to a node that is `dozing`.
#[unsafe(no_mangle)]
pub extern "C" fn pshm_gasnet_wake(node: u32) {
    let wake = |endpoint: &Endpoint| {
        // A forked child cannot wake the node, and so must leave that to others.
        if endpoint.status(node as usize) != Err(pshm::Error::Forked) {
            dozing(endpoint, node as usize)?.store(0, SeqCst);
        }
        endpoint.window(node as usize).map(Window::wake)
    };
    wake(endpoint()).unwrap_or_else(|error| give_up(error));
}
