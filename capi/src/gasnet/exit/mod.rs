//! Ending the job.
//!
//! A node that exits says so in the control job's common region, and a death shows there too. Either
//! wakes each node's watcher thread.
//!
//! Signal handlers call in here, so exiting neither allocates nor takes a lock of pshm's.

mod node;
mod process;
mod watcher;

use std::error::Error;
use std::ffi::{c_int, c_void};
use std::sync::OnceLock;
use std::sync::atomic::Ordering::SeqCst;
use std::time::Duration;

use libc::{SIG_DFL, SIG_IGN, SIGHUP, SIGINT, SIGQUIT, SIGTERM};
use pshm::{Background, Endpoint};

use super::signals;
use node::{become_node, this_node, this_thread};

pub use node::{CAUSE_UNKNOWN, COMMON_LEN, await_end};
pub use process::{end, flush_and_end, flush_console, flush_everything};

unsafe extern "C" {
    /// As `atexit`, with the status.
    fn on_exit(function: extern "C" fn(c_int, *mut c_void), argument: *mut c_void) -> c_int;
}

static WATCHER: OnceLock<Background> = OnceLock::new();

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
    let node = become_node(control, grace)?;
    // A shell starts background commands with SIGQUIT ignored.
    signals::catch(SIGQUIT, &[SIG_DFL, SIG_IGN], on_quit);
    for signal in [SIGHUP, SIGINT, SIGTERM] {
        signals::catch(signal, &[SIG_DFL], on_termination);
    }
    // SAFETY: the handler ignores its argument.
    unsafe { on_exit(on_program_exit, std::ptr::null_mut()) };
    // Any other thread may end while the process goes on.
    if this_thread() as u32 == node.pid {
        EXIT_NOTICE.with(|_| {});
    }
    _ = WATCHER.set(Background::spawn(c"pshm-gasnet", || watcher::run(node))?);
    Ok(())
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
