//! Ending the job.
//!
//! A node that exits says so in the control job's common region, and a death shows there too. Either
//! wakes each node's watcher thread. In periods of grace from then:
//!
//! | 1 | nodes that are not exiting get SIGQUIT |
//! | 2 | the first node stops waiting for them, so that its launcher sees its status first |
//! | 3 | they get SIGKILL |
//!
//! Signal handlers call in here, so exiting neither allocates nor takes a lock of pshm's.

use std::error::Error;
use std::ffi::{c_int, c_void};
use std::sync::OnceLock;
use std::sync::atomic::{AtomicBool, AtomicI32, Ordering::SeqCst};
use std::thread::{self, sleep};
use std::time::{Duration, Instant};

use libc::{SIG_DFL, SIG_IGN, SIGHUP, SIGINT, SIGKILL, SIGQUIT, SIGTERM};
use pshm::{Atomic32, Endpoint, MAX_RANKS, Status, Window};

use super::failure::say;
use super::signals::{self, Blocked};

/// The status of a node that ended because another had died. Only the launcher knows how that one did.
pub const CAUSE_UNKNOWN: c_int = 128 + SIGQUIT;

/// The words of the common region: whether the job is ending, its status, and whether each node is done.
const ENDING: usize = 0;
const STATUS: usize = 1;
const DONE: usize = 2;
pub const COMMON_LEN: usize = (DONE + MAX_RANKS) * size_of::<u32>();
/// In `STATUS`, above the exit code.
const DECIDED: u32 = 0x100;

unsafe extern "C" {
    static stdout: *mut libc::FILE;
    static stderr: *mut libc::FILE;
    /// As `atexit`, with the status.
    fn on_exit(function: extern "C" fn(c_int, *mut c_void), argument: *mut c_void) -> c_int;
}

static NODE: OnceLock<Node> = OnceLock::new();

struct Node {
    control: &'static Endpoint,
    common: &'static Window,
    grace: Duration,
    pid: u32,
    /// The thread that is ending this process, or 0.
    exiting_thread: AtomicI32,
    /// The signal that asked this node to end, or 0.
    signal: AtomicI32,
    /// The watcher sent that signal, so the code that its handler gives says nothing about the job.
    was_told: AtomicBool,
    /// It is writing to a slow reader, or running the program's exit handlers.
    needs_time: AtomicBool,
}

/// From now on, whatever ends one node ends the job.
pub fn watch(control: &'static Endpoint, grace: Duration) -> Result<(), Box<dyn Error>> {
    let (common, pid) = (control.common()?, std::process::id());
    let (exiting_thread, signal, was_told, needs_time) = Default::default();
    let node = NODE.get_or_init(|| Node { control, common, grace, pid, exiting_thread, signal, was_told, needs_time });
    // A shell starts background commands with SIGQUIT ignored.
    signals::catch(SIGQUIT, &[SIG_DFL, SIG_IGN], on_quit);
    for signal in [SIGHUP, SIGINT, SIGTERM] {
        signals::catch(signal, &[SIG_DFL], on_termination);
    }
    // SAFETY: the handler ignores its argument.
    unsafe { on_exit(on_program_exit, std::ptr::null_mut()) };
    let _blocked = Blocked::all();
    thread::Builder::new().name("pshm-gasnet".into()).spawn(|| node.watch())?;
    Ok(())
}

/// A child that the program has forked is none.
fn this_node() -> Option<&'static Node> {
    NODE.get().filter(|node| node.pid == std::process::id())
}

impl Node {
    fn word(&self, index: usize) -> Atomic32<'_> {
        self.common.atomic32(index * size_of::<u32>()).expect("inside the common region")
    }

    fn announce(&self) {
        self.word(ENDING).store(1);
        self.common.wake();
    }

    /// The first code stands, except that a failure replaces a success.
    fn propose(&self, code: c_int) {
        for replaceable in [0, DECIDED] {
            _ = self.word(STATUS).compare_exchange(replaceable, DECIDED | u32::from(code as u8));
        }
    }

    fn status(&self) -> c_int {
        Some(self.word(STATUS).load()).filter(|&word| word != 0).map_or(CAUSE_UNKNOWN, |word| (word as u8).into())
    }

    fn is_exiting(&self) -> bool {
        self.exiting_thread.load(SeqCst) != 0
    }

    /// Returns whether this is the first signal to ask.
    fn note_signal(&self, signal: c_int) -> bool {
        self.signal.compare_exchange(0, signal, SeqCst, SeqCst).is_ok()
    }

    /// Returns the job's status once this process may end. Only one thread ever returns.
    fn leave(&self, code: c_int) -> c_int {
        // SAFETY: it takes no pointers.
        let this_thread = unsafe { libc::gettid() };
        match self.exiting_thread.compare_exchange(0, this_thread, SeqCst, SeqCst) {
            Ok(_) => {}
            Err(thread) if thread == this_thread => return self.status(),
            Err(_) => await_end(),
        }
        if !self.was_told.load(SeqCst) {
            self.propose(code);
        }
        self.announce();
        self.needs_time.store(true, SeqCst);
        flush_console();
        // This waits for every stream's lock, which a thread that reads stdin never gives up.
        self.needs_time.store(false, SeqCst);
        flush_everything();
        self.word(DONE + self.control.rank()).store(1);
        self.await_others();
        self.status()
    }

    /// A launcher that sees a node fail kills the rest at once.
    fn await_others(&self) {
        let (start, mut pause) = (Instant::now(), Duration::from_micros(100));
        let is_done = |rank| self.word(DONE + rank).load() != 0 || !self.is_alive(rank);
        while !(0..self.control.size()).all(is_done) && start.elapsed() < 2 * self.grace {
            sleep(pause);
            pause = (pause * 2).min(Duration::from_millis(10));
        }
    }

    fn is_alive(&self, rank: usize) -> bool {
        self.control.status(rank) == Ok(Status::Alive)
    }

    fn watch(&self) {
        let cause = self.control.wait_until(|| self.word(ENDING).load() != 0);
        let is_first_survivor = !(0..self.control.rank()).any(|rank| self.is_alive(rank));
        sleep(self.grace);
        if !self.is_exiting() && self.note_signal(SIGQUIT) {
            if let (Err(pshm::Error::Died { rank }), true) = (cause, is_first_survivor) {
                say(format_args!("node {rank} has gone without calling gasnet_exit; ending the job"));
            }
            self.was_told.store(true, SeqCst);
            signals::send_to_self(SIGQUIT);
        }
        let is_spared = || self.needs_time.load(SeqCst) && self.signal.load(SeqCst) == 0;
        loop {
            let was_spared = is_spared();
            sleep(2 * self.grace);
            if !was_spared && !is_spared() {
                break;
            }
        }
        // A launcher would take SIGKILL for a failure, or report it in place of this node's own.
        if self.is_exiting() || self.status() == 0 {
            end(self.status());
        }
        signals::send_to_self(SIGKILL);
    }
}

#[unsafe(no_mangle)]
extern "C" fn pshm_gasnet_exit(code: c_int) -> ! {
    let Some(node) = this_node() else { flush_and_end(code) };
    flush_and_end(node.leave(code))
}

/// For `exit` and a return from `main`.
extern "C" fn on_program_exit(code: c_int, _: *mut c_void) {
    let Some(node) = this_node() else { return };
    let status = node.leave(code);
    if status != c_int::from(code as u8) {
        flush_and_end(status);
    }
    node.needs_time.store(true, SeqCst);
}

extern "C" fn on_quit(signal: c_int) {
    let Some(node) = this_node() else { return act_by_default(signal) };
    node.note_signal(signal);
    if !node.is_exiting() {
        pshm_gasnet_exit(128 + node.signal.load(SeqCst));
    }
}

/// Clients have one handler for all the ways in which a job ends.
extern "C" fn on_termination(signal: c_int) {
    let Some(node) = this_node() else { return act_by_default(signal) };
    if node.note_signal(signal) && !node.is_exiting() {
        node.announce();
        signals::send_to_self(SIGQUIT);
    }
}

fn act_by_default(signal: c_int) {
    signals::replace_action(signal, Some(signals::action(SIG_DFL)));
    signals::send_to_self(signal);
}

/// For a thread that cannot go on because the job is ending.
pub fn await_end() -> ! {
    loop {
        // SAFETY: it takes no pointers.
        unsafe { libc::pause() };
    }
}

pub fn flush_console() {
    // SAFETY: the standard streams always exist, even once closed.
    unsafe { (libc::fflush(stdout), libc::fflush(stderr)) };
}

pub fn flush_everything() {
    // SAFETY: NULL stands for all streams.
    unsafe { libc::fflush(std::ptr::null_mut()) };
}

pub fn flush_and_end(status: c_int) -> ! {
    flush_everything();
    end(status)
}

/// Runs no destructors, since other threads may be using what they would destroy.
pub fn end(status: c_int) -> ! {
    // SAFETY: it takes no pointers.
    unsafe { libc::_exit(status) }
}
