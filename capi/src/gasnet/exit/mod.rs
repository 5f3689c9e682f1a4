//! Ending the job.
//!
//! A node that exits says so in the control job's common region, and a death shows there too. Either
//! wakes each node's watcher thread.
//!
//! Signal handlers call in here, so exiting neither allocates nor takes a lock of pshm's.

mod watcher;

use std::error::Error;
use std::ffi::{c_int, c_void};
use std::sync::OnceLock;
use std::sync::atomic::{AtomicBool, AtomicI32, Ordering::SeqCst};
use std::thread::{self, sleep};
use std::time::{Duration, Instant};

use libc::{SIG_DFL, SIG_IGN, SIGHUP, SIGINT, SIGQUIT, SIGTERM};
use pshm::{Atomic32, Endpoint, MAX_RANKS, Status, Window};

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
    /// It is writing to a slow reader, or waiting for the other nodes.
    needs_time: AtomicBool,
    /// It is in `exit`, running the program's destructors and `atexit` handlers.
    runs_exit_handlers: AtomicBool,
    /// One of its threads is in `await_end`, and an exit handler may be that thread or be waiting for it.
    is_stuck: AtomicBool,
}

/// Is dropped as the main thread begins `exit`. That is before the handlers that were registered after
/// `gasnet_init`, which in turn run before `on_program_exit`.
struct ExitNotice;

thread_local!(static EXIT_NOTICE: ExitNotice = const { ExitNotice });

impl Drop for ExitNotice {
    fn drop(&mut self) {
        if let Some(node) = this_node() {
            node.runs_exit_handlers.store(true, SeqCst);
        }
    }
}

/// From now on, whatever ends one node ends the job.
pub fn watch(control: &'static Endpoint, grace: Duration) -> Result<(), Box<dyn Error>> {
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
    let node = NODE.get_or_init(|| node);
    // A shell starts background commands with SIGQUIT ignored.
    signals::catch(SIGQUIT, &[SIG_DFL, SIG_IGN], on_quit);
    for signal in [SIGHUP, SIGINT, SIGTERM] {
        signals::catch(signal, &[SIG_DFL], on_termination);
    }
    // SAFETY: the handler ignores its argument.
    unsafe { on_exit(on_program_exit, std::ptr::null_mut()) };
    // Any other thread may end while the process goes on.
    if this_thread() as u32 == pid {
        EXIT_NOTICE.with(|_| {});
    }
    let _blocked = Blocked::all();
    thread::Builder::new().name("pshm-gasnet".into()).spawn(|| node.watch())?;
    Ok(())
}

fn this_thread() -> libc::pid_t {
    // SAFETY: it takes no pointers.
    unsafe { libc::gettid() }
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

    fn is_alive(&self, rank: usize) -> bool {
        self.control.status(rank) == Ok(Status::Alive)
    }
}

#[unsafe(no_mangle)]
extern "C" fn pshm_gasnet_exit(code: c_int) -> ! {
    let Some(node) = this_node() else { flush_and_end(code) };
    flush_and_end(node.leave(code))
}

/// For `exit` and a return from `main`. The handlers that were registered before `gasnet_init` follow it.
extern "C" fn on_program_exit(code: c_int, _: *mut c_void) {
    let Some(node) = this_node() else { return };
    let status = node.leave(code);
    if status != c_int::from(code as u8) {
        flush_and_end(status);
    }
    node.runs_exit_handlers.store(true, SeqCst);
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
    if let Some(node) = this_node() {
        node.is_stuck.store(true, SeqCst);
    }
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
