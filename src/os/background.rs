//! The library's own threads, which take no signal and never keep a process alive.
//!
//! They are plain pthreads. Starting one of std's takes a lock that a fork may leave held, and a key for thread-locals
//! that each new loading of a plug-in would take again.

use std::ffi::{CStr, c_void};
use std::mem::MaybeUninit;
use std::os::unix::fs::MetadataExt;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::{Acquire, Release};
use std::{fs, io, ptr};

use nix::sys::signal::{SigSet, SigmaskHow};

use super::fork::{Origin, PerProcess};
use super::{Context, checker};
use crate::Result;

/// Each thread counts itself, so there are never fewer than this.
static RUNNING: PerProcess<u64> = PerProcess::new();

/// Dropping it waits for the thread's end.
#[derive(Debug)]
pub struct Background {
    /// `None` once it is detached.
    thread: Option<usize>,
    has_ended: Arc<AtomicBool>,
    origin: Origin,
}

impl Background {
    /// Starts it with all signals blocked, so that the program's own threads receive them.
    pub fn spawn(name: &'static CStr, body: impl FnOnce() + Send + 'static) -> Result<Self> {
        let has_ended = Arc::new(AtomicBool::new(false));
        let ending = has_ended.clone();
        let thread = start_thread(move || {
            let thread_locals = checker::start_of_thread_locals();
            std::hint::black_box(&thread_locals);
            // It only names the thread for people, and for `pshm inspect`.
            _ = nix::sys::prctl::set_name(name);
            *RUNNING.lock() += 1;
            // The panic's hook has reported it.
            _ = catch_unwind(AssertUnwindSafe(body));
            *RUNNING.lock() -= 1;
            ending.store(true, Release);
        })?;
        Ok(Self { thread: Some(thread), has_ended, origin: Origin::here() })
    }

    /// False in a forked child too.
    pub fn is_running(&self) -> bool {
        self.origin.is_here() && !self.has_ended.load(Acquire)
    }

    /// Lets it end by itself.
    pub fn detach(&mut self) {
        if let Some(thread) = self.thread.take().filter(|_| self.origin.is_here()) {
            // SAFETY: it has been neither joined nor detached.
            unsafe { libc::pthread_detach(thread as libc::pthread_t) };
        }
    }
}

impl Drop for Background {
    fn drop(&mut self) {
        let Some(thread) = self.thread.filter(|_| self.origin.is_here()) else { return };
        // SAFETY: it has been neither joined nor detached.
        unsafe {
            // A thread cannot wait for its own end.
            if thread == libc::pthread_self() as usize {
                return self.detach();
            }
            libc::pthread_join(thread as libc::pthread_t, ptr::null_mut());
        }
    }
}

/// Exits, as the C library would have, if the program's threads have all called `pthread_exit`. It opens no descriptor.
pub fn exit_if_only_ours_are_left() {
    // A main thread that has ended stays on the list of threads, and has no folder.
    if !fs::read_link("/proc/self/cwd").is_err_and(|error| error.kind() == io::ErrorKind::NotFound) {
        return;
    }
    let running = RUNNING.lock();
    // The folder has two links, and one for each thread.
    if fs::metadata("/proc/self/task").is_ok_and(|threads| threads.nlink() == 2 + 1 + *running) {
        // The exit handlers may leave a job, which waits for the calling thread. A failure is met again at the next look.
        _ = start_thread(|| {
            let _program = checker::enter_program();
            // A signal that has come meanwhile takes effect here. The call fails only for a wrong argument.
            _ = SigSet::empty().thread_set_mask();
            // SAFETY: no thread of the program is left to exit at the same time, and this one counts as such a thread.
            unsafe { libc::exit(0) }
        });
    }
}

fn start_thread<F: FnOnce() + Send + 'static>(body: F) -> Result<usize> {
    extern "C" fn run<F: FnOnce()>(body: *mut c_void) -> *mut c_void {
        let _library = checker::enter_library();
        // SAFETY: it is the box from below.
        unsafe { Box::from_raw(body.cast::<F>())() };
        ptr::null_mut()
    }
    // As for std's threads, since the progress thread runs the program's handlers.
    let stack = std::env::var("RUST_MIN_STACK").ok().and_then(|text| text.parse().ok()).unwrap_or(0).max(2 << 20);
    let before = SigSet::all().thread_swap_mask(SigmaskHow::SIG_SETMASK).to("block signals")?;
    let (body, mut attributes, mut thread) =
        (Box::into_raw(Box::new(body)), MaybeUninit::uninit(), MaybeUninit::uninit());
    // SAFETY: the attributes are initialised before use. The box goes to the thread, or else is freed here.
    let started = unsafe {
        libc::pthread_attr_init(attributes.as_mut_ptr());
        libc::pthread_attr_setstacksize(attributes.as_mut_ptr(), stack);
        let mut errno = libc::pthread_create(thread.as_mut_ptr(), attributes.as_ptr(), run::<F>, body.cast());
        if errno == libc::EINVAL {
            // The program's thread-locals do not fit. The default size allows for them.
            errno = libc::pthread_create(thread.as_mut_ptr(), ptr::null(), run::<F>, body.cast());
        }
        libc::pthread_attr_destroy(attributes.as_mut_ptr());
        if errno == 0 {
            Ok(thread.assume_init() as usize)
        } else {
            drop(Box::from_raw(body));
            Err(io::Error::from_raw_os_error(errno))
        }
    };
    before.thread_set_mask().to("restore signals")?;
    started.to("start a thread (is `ulimit -u`, `-v` or `-l` too low?)")
}
