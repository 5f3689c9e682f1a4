//! How far this node and the job are with ending, and the steps by which a node leaves.

use std::ffi::c_int;
use std::sync::OnceLock;
use std::sync::atomic::{AtomicBool, AtomicI32, Ordering::SeqCst};
use std::thread::sleep;
use std::time::{Duration, Instant};

use libc::SIGQUIT;
use pshm::{Atomic32, Endpoint, MAX_RANKS, Status, Window};

use super::process::{flush_console, flush_everything};

/// The status of a node that ended because another had died. Only the launcher knows how that one did.
pub const CAUSE_UNKNOWN: c_int = 128 + SIGQUIT;

/// The words of the common region: whether the job is ending, its status, and whether each node is done.
pub const ENDING: usize = 0;
pub const STATUS: usize = 1;
const DONE: usize = 2;
pub const COMMON_LEN: usize = (DONE + MAX_RANKS) * size_of::<u32>();
/// In `STATUS`, above the exit code.
const DECIDED: u32 = 0x100;

static NODE: OnceLock<Node> = OnceLock::new();

pub struct Node {
    pub control: &'static Endpoint,
    common: &'static Window,
    pub grace: Duration,
    pub pid: u32,
    /// The thread that is ending this process, or 0.
    exiting_thread: AtomicI32,
    /// The signal that asked this node to end, or 0.
    pub signal: AtomicI32,
    /// The watcher sent that signal, so the code that its handler gives says nothing about the job.
    pub was_told: AtomicBool,
    /// It is writing to a slow reader, or waiting for the other nodes.
    pub needs_time: AtomicBool,
    /// It is in `exit`, running the program's destructors and `atexit` handlers.
    pub runs_exit_handlers: AtomicBool,
    /// One of its threads is in `await_end`, and an exit handler may be that thread or be waiting for it.
    pub is_stuck: AtomicBool,
}

pub fn become_node(control: &'static Endpoint, grace: Duration) -> pshm::Result<&'static Node> {
    let (common, pid) = (control.common()?, std::process::id());
    let (exiting_thread, signal, was_told, needs_time, runs_exit_handlers, is_stuck) = Default::default();
    let node = Node {
        control,
        common,
        grace,
        pid,
        exiting_thread,
        signal,
        was_told,
        needs_time,
        runs_exit_handlers,
        is_stuck,
    };
    Ok(NODE.get_or_init(|| node))
}

pub fn this_thread() -> libc::pid_t {
    // SAFETY: it takes no pointers.
    unsafe { libc::gettid() }
}

/// A child that the program has forked is none.
pub fn this_node() -> Option<&'static Node> {
    NODE.get().filter(|node| node.pid == std::process::id())
}

impl Node {
    pub fn word(&self, index: usize) -> Atomic32<'_> {
        self.common.atomic32(index * size_of::<u32>()).expect("inside the common region")
    }

    pub fn announce(&self) {
        self.word(ENDING).store(1);
        self.common.wake();
    }

    /// The first code stands, except that a failure replaces a success.
    fn propose(&self, code: c_int) {
        for replaceable in [0, DECIDED] {
            _ = self.word(STATUS).compare_exchange(replaceable, DECIDED | u32::from(code as u8));
        }
    }

    pub fn status(&self) -> c_int {
        Some(self.word(STATUS).load()).filter(|&word| word != 0).map_or(CAUSE_UNKNOWN, |word| (word as u8).into())
    }

    pub fn is_exiting(&self) -> bool {
        self.exiting_thread.load(SeqCst) != 0
    }

    /// Returns whether this is the first signal to ask.
    pub fn note_signal(&self, signal: c_int) -> bool {
        self.signal.compare_exchange(0, signal, SeqCst, SeqCst).is_ok()
    }

    /// Returns the job's status once this process may end. Only one thread ever returns.
    pub fn leave(&self, code: c_int) -> c_int {
        match self.exiting_thread.compare_exchange(0, this_thread(), SeqCst, SeqCst) {
            Ok(_) => self.runs_exit_handlers.store(false, SeqCst),
            Err(thread) if thread == this_thread() => return self.status(),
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
        self.needs_time.store(true, SeqCst);
        self.await_others();
        self.needs_time.store(false, SeqCst);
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

    pub fn is_alive(&self, rank: usize) -> bool {
        self.control.status(rank) == Ok(Status::Alive)
    }
}

/// For a thread that cannot go on because the job is ending.
pub fn await_end() -> ! {
    if let Some(node) = this_node() {
        node.is_stuck.store(true, SeqCst);
    }
    loop {
        // SAFETY: it takes no pointers.
        unsafe { libc::pause() };
    }
}
