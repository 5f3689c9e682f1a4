//! The parts of `gasnet_tools.h` that need more than a strict C compiler declares.

use std::ffi::{CStr, CString, c_char, c_int};
use std::sync::LazyLock;
use std::time::{Duration, Instant};

use super::fatal::fatal;

fn sysconf(name: c_int) -> u64 {
    // SAFETY: it takes no pointers.
    unsafe { libc::sysconf(name) }.max(0) as u64
}

pub fn page_size() -> usize {
    sysconf(libc::_SC_PAGESIZE) as usize
}

#[unsafe(no_mangle)]
pub extern "C" fn pshm_gasnet_physical_memory() -> u64 {
    sysconf(libc::_SC_PHYS_PAGES) * page_size() as u64
}

#[unsafe(no_mangle)]
extern "C" fn pshm_gasnet_cpu_count() -> c_int {
    sysconf(libc::_SC_NPROCESSORS_ONLN) as c_int
}

/// Pins this thread. The numbers wrap around at the count of processors.
#[unsafe(no_mangle)]
extern "C" fn pshm_gasnet_pin(processor: c_int) -> c_int {
    // SAFETY: zeros are an empty set, the processor is within its size, and the call only reads it.
    unsafe {
        let mut set: libc::cpu_set_t = std::mem::zeroed();
        libc::CPU_SET(processor.rem_euclid(pshm_gasnet_cpu_count().clamp(1, libc::CPU_SETSIZE)) as usize, &mut set);
        libc::sched_setaffinity(0, size_of_val(&set), &set)
    }
}

#[unsafe(no_mangle)]
extern "C" fn pshm_gasnet_sleep(nanoseconds: u64) -> c_int {
    std::thread::sleep(Duration::from_nanos(nanoseconds));
    0
}

/// Nanoseconds on the monotonic clock.
#[unsafe(no_mangle)]
extern "C" fn pshm_gasnet_ticks() -> u64 {
    let mut now = libc::timespec { tv_sec: 0, tv_nsec: 0 };
    // SAFETY: the call only fills in the structure.
    unsafe { libc::clock_gettime(libc::CLOCK_MONOTONIC, &mut now) };
    now.tv_sec as u64 * 1_000_000_000 + now.tv_nsec as u64
}

/// The smallest step that the clock is seen to take, in microseconds.
#[unsafe(no_mangle)]
extern "C" fn pshm_gasnet_tick_granularity() -> f64 {
    let step = |_| {
        let start = pshm_gasnet_ticks();
        std::iter::repeat_with(|| pshm_gasnet_ticks() - start).find(|&step| step != 0)
    };
    (0..10).filter_map(step).min().unwrap_or_default() as f64 / 1e3
}

/// What reading the clock takes, in microseconds.
#[unsafe(no_mangle)]
extern "C" fn pshm_gasnet_tick_overhead() -> f64 {
    const READINGS: u32 = 1000;
    let start = Instant::now();
    (0..READINGS).for_each(|_| _ = pshm_gasnet_ticks());
    start.elapsed().as_secs_f64() * 1e6 / f64::from(READINGS)
}

#[unsafe(no_mangle)]
extern "C" fn pshm_gasnet_host_name() -> *const c_char {
    static NAME: LazyLock<CString> = LazyLock::new(|| {
        let mut name = [0u8; 256];
        // SAFETY: the buffer is longer than the call is told.
        unsafe { libc::gethostname(name.as_mut_ptr().cast(), name.len() - 1) };
        CStr::from_bytes_until_nul(&name).unwrap_or_default().into()
    });
    NAME.as_ptr()
}

/// In strict C, `signal` would forget the handler after one delivery.
#[unsafe(no_mangle)]
extern "C" fn pshm_gasnet_catch(signal: c_int, handler: libc::sighandler_t) -> libc::sighandler_t {
    // SAFETY: the header's prototype makes it a handler.
    match unsafe { libc::signal(signal, handler) } {
        libc::SIG_ERR => fatal(format_args!("signal {signal} cannot be caught")),
        before => before,
    }
}

/// Without a value, removes the variable.
///
/// # Safety
/// Both are strings, and no other thread uses the environment.
#[unsafe(no_mangle)]
unsafe extern "C" fn pshm_gasnet_set_variable(name: *const c_char, value: *const c_char) {
    // SAFETY: by the caller's promise.
    if unsafe { if value.is_null() { libc::unsetenv(name) } else { libc::setenv(name, value, 1) } } != 0 {
        fatal(format_args!("cannot change the environment: {}", std::io::Error::last_os_error()));
    }
}
