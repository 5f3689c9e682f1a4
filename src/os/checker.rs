//! Telling ThreadSanitizer, where a C program has it, what it cannot see.
//!
//! It sees pshm's copies, allocations and descriptors, but none of its atomics, and so would take all for races. So
//! pshm's own code is hidden from it, and each entry to that code is ordered before each later exit.

use std::cell::Cell;
use std::ffi::{CStr, c_char, c_int, c_void};
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use once_cell::race::OnceBox;

static MAY_BE_PRESENT: AtomicBool = AtomicBool::new(true);

thread_local!(static IS_HIDDEN: Cell<bool> = const { Cell::new(false) });

struct Sanitizer {
    release: extern "C" fn(*const AtomicBool),
    acquire: extern "C" fn(*const AtomicBool),
    begin_ignoring: extern "C" fn(*const c_char, c_int),
    end_ignoring: extern "C" fn(*const c_char, c_int),
}

/// Dropping it restores what the sanitizer saw before.
#[must_use]
#[derive(Debug)]
pub struct Stretch {
    has_switched: bool,
}

/// False once a stretch has found no sanitizer. The hottest calls then leave stretches out.
#[inline(always)]
pub fn may_be_present() -> bool {
    MAY_BE_PRESENT.load(Relaxed)
}

/// Starts a stretch of pshm's code.
#[inline(always)]
pub fn enter_library() -> Stretch {
    Stretch { has_switched: may_be_present() && switch_to(true) }
}

/// Starts a stretch of the program's code, such as a handler.
#[inline(always)]
pub fn enter_program() -> Stretch {
    Stretch { has_switched: may_be_present() && switch_to(false) }
}

impl Drop for Stretch {
    #[inline(always)]
    fn drop(&mut self) {
        #[cold]
        fn switch_back() {
            switch_to(!IS_HIDDEN.get());
        }
        if self.has_switched {
            switch_back();
        }
    }
}

/// Returns whether anything has changed.
#[cold]
fn switch_to(hidden: bool) -> bool {
    static SANITIZER: OnceBox<Option<Sanitizer>> = OnceBox::new();
    let Some(sanitizer) = SANITIZER.get_or_init(|| Box::new(find_sanitizer())) else {
        MAY_BE_PRESENT.store(false, Relaxed);
        return false;
    };
    if IS_HIDDEN.replace(hidden) == hidden {
        return false;
    }
    if hidden {
        (sanitizer.release)(&MAY_BE_PRESENT);
        (sanitizer.begin_ignoring)(c"pshm".as_ptr(), 0);
    } else {
        (sanitizer.end_ignoring)(c"pshm".as_ptr(), 0);
        (sanitizer.acquire)(&MAY_BE_PRESENT);
    }
    true
}

fn find_sanitizer() -> Option<Sanitizer> {
    /// # Safety
    /// `F` is the type of the function of that name.
    unsafe fn find<F>(name: &CStr) -> Option<F> {
        // SAFETY: by the caller's promise. Reading the error keeps it from the program's next `dlerror`.
        unsafe {
            let function: *mut c_void = libc::dlsym(libc::RTLD_DEFAULT, name.as_ptr());
            libc::dlerror();
            (!function.is_null()).then(|| std::mem::transmute_copy(&function))
        }
    }
    // SAFETY: as in the sanitizer's `tsan_interface.h` and `tsan_interface_ann.cpp`. Ignoring writes ignores reads too.
    unsafe {
        Some(Sanitizer {
            release: find(c"__tsan_release")?,
            acquire: find(c"__tsan_acquire")?,
            begin_ignoring: find(c"AnnotateIgnoreWritesBegin")?,
            end_ignoring: find(c"AnnotateIgnoreWritesEnd")?,
        })
    }
}

/// glibc points only into the middle of a thread's table of thread-locals, so valgrind calls that "possibly lost" if the
/// process ends first. This is the start of the calling thread's, to keep on its stack.
pub(super) fn start_of_thread_locals() -> usize {
    let table: usize;
    // SAFETY: it reads a word of the thread's control block.
    unsafe {
        #[cfg(target_arch = "x86_64")]
        std::arch::asm!("mov {}, fs:[8]", out(reg) table, options(nostack, readonly, preserves_flags));
        #[cfg(target_arch = "aarch64")]
        std::arch::asm!("mrs {0}, tpidr_el0", "ldr {0}, [{0}]", out(reg) table, options(nostack, readonly, preserves_flags));
        #[cfg(not(any(target_arch = "x86_64", target_arch = "aarch64")))]
        {
            table = 0;
        }
    }
    table.wrapping_sub(16)
}
