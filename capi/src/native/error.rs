//! Failures, and each thread's last one.

use std::any::Any;
use std::cell::RefCell;
use std::ffi::{CString, c_char, c_int, c_void};
use std::mem::ManuallyDrop;

use once_cell::race::OnceBox;
use pshm::{Error, checker};

use super::numbers::*;

/// In place of a rank: none.
pub const PSHM_NO_RANK: c_int = -1;

pub(crate) type Result<T> = std::result::Result<T, Failure>;

pub(crate) enum Failure {
    Pshm(Error),
    /// The argument of this name is NULL.
    Null(&'static str),
    Argument {
        name: &'static str,
        expected: &'static str,
    },
    Panic(Box<dyn Any + Send>),
}

impl From<Error> for Failure {
    #[inline(always)]
    fn from(error: Error) -> Self {
        Self::Pshm(error)
    }
}

#[cold]
pub(crate) fn misuse(cause: &'static str) -> Failure {
    Error::Misuse(cause).into()
}

/// The message is written when it is asked for, so that a call which would block allocates nothing.
struct Last {
    failure: Failure,
    message: Option<CString>,
}

thread_local! {
    /// It has no destructor of Rust's, which would run before the program's exit handlers.
    static LAST: ManuallyDrop<RefCell<Option<Last>>> = const { ManuallyDrop::new(RefCell::new(None)) };
}

/// `None` before the first failure.
fn with_last<T>(read: impl FnOnce(&mut Last) -> Option<T>) -> Option<T> {
    let _library = checker::enter_library();
    LAST.with(|last| last.borrow_mut().as_mut().and_then(read))
}

/// Has the calling thread's last failure freed when the thread ends. `exit` does not count as that.
fn free_at_thread_exit() {
    extern "C" fn free(_: *mut c_void) {
        let _library = checker::enter_library();
        LAST.with(|last| last.take());
    }
    /// A plug-in that contains this library may be unloaded before the thread ends.
    extern "C" fn delete_key() {
        // SAFETY: the key is ours.
        KEY.get().copied().flatten().inspect(|&key| _ = unsafe { libc::pthread_key_delete(key) });
    }
    #[unsafe(link_section = ".fini_array")]
    static AT_UNLOADING: extern "C" fn() = delete_key;
    static KEY: OnceBox<Option<libc::pthread_key_t>> = OnceBox::new();
    // This keeps the linker from dropping it.
    std::hint::black_box(&AT_UNLOADING);
    let mut new = 0;
    // SAFETY: the pointers are valid, and the value only has to differ from null. Without a key, the failure leaks.
    unsafe {
        let key = KEY.get_or_init(|| Box::new((libc::pthread_key_create(&mut new, Some(free)) == 0).then_some(new)));
        key.inspect(|&key| _ = libc::pthread_setspecific(key, std::ptr::dangling()));
    }
}

impl Failure {
    /// Makes it the thread's last, and returns its number.
    #[cold]
    pub(super) fn record(self) -> c_int {
        let number = self.number();
        let errno = if let Self::Pshm(Error::Os { errno, .. }) = self { Some(errno) } else { None };
        if LAST.with(|last| last.replace(Some(Last { failure: self, message: None }))).is_none() {
            free_at_thread_exit();
        }
        if let Some(errno) = errno {
            // SAFETY: the location is this thread's, and always valid.
            unsafe { *libc::__errno_location() = errno };
        }
        number
    }

    fn number(&self) -> c_int {
        match self {
            Self::Pshm(error) => number_of(error),
            Self::Null(_) => PSHM_ERR_NULL,
            Self::Argument { .. } => PSHM_ERR_ARGUMENT,
            Self::Panic(_) => PSHM_ERR_PANIC,
        }
    }

    pub(crate) fn message(&self) -> String {
        match self {
            Self::Pshm(Error::InHandler) => "a handler may not wait or poll; reply, or use PSHM_NOW".to_owned(),
            Self::Pshm(error) => error.to_string(),
            Self::Null(name) => format!("{name} is NULL; pass a valid pointer"),
            Self::Argument { name, expected } => format!("{name} is not valid; expected {expected}"),
            Self::Panic(panic) => {
                let said = panic.downcast_ref::<String>().map(String::as_str).or(panic.downcast_ref::<&str>().copied());
                format!("pshm has a bug ({}); please report it", said.unwrap_or("a panic"))
            }
        }
    }
}

/// The error that a handler means by returning `number`: the thread's last, if it passes that on.
#[cold]
pub(super) fn returned_by_handler(number: c_int) -> Error {
    let passed_on = with_last(|last| match &last.failure {
        _ if last.failure.number() != number => None,
        Failure::Pshm(error) if *error != Error::InHandler => Some(error.clone()),
        _ => meaning_of(number).to_str().ok().map(Error::Misuse),
    });
    passed_on.unwrap_or(Error::Misuse("it did not return PSHM_OK"))
}

/// What an error number means, in a few words. The text is never NULL and is never freed.
#[unsafe(no_mangle)]
pub extern "C" fn pshm_strerror(error: c_int) -> *const c_char {
    meaning_of(error).as_ptr()
}

/// The cause and remedy of this thread's last failure, or "". The text lasts until its next failure.
#[unsafe(no_mangle)]
pub extern "C" fn pshm_last_error() -> *const c_char {
    let written = with_last(|Last { failure, message }| {
        let write = || CString::new(failure.message().replace('\0', "\\0")).unwrap_or_default();
        Some(message.get_or_insert_with(write).as_ptr())
    });
    written.unwrap_or(c"".as_ptr())
}

/// The rank that this thread's last failure names, such as the one that died; or PSHM_NO_RANK.
#[unsafe(no_mangle)]
pub extern "C" fn pshm_last_error_rank() -> c_int {
    let rank = with_last(|last| match &last.failure {
        Failure::Pshm(error) => rank_in(error)?.try_into().ok(),
        _ => None,
    });
    rank.unwrap_or(PSHM_NO_RANK)
}

/// Whether this thread's last failure is a PSHM_ERR_UNANSWERED whose server died with the call. If the server released
/// or finished it instead, this is false.
#[unsafe(no_mangle)]
pub extern "C" fn pshm_last_error_server_died() -> bool {
    let server_died =
        |last: &mut Last| matches!(last.failure, Failure::Pshm(Error::Unanswered { server_died: true, .. }));
    with_last(|last| Some(server_died(last))).unwrap_or(false)
}

fn rank_in(error: &Error) -> Option<usize> {
    match error {
        Error::Died { rank }
        | Error::Left { rank }
        | Error::RankTaken { rank, .. }
        | Error::PeerFailed { rank }
        | Error::NoSuchRank { rank, .. }
        | Error::TooLong { rank, .. }
        | Error::NoWindow { rank }
        | Error::NoHandler { rank, .. }
        | Error::Abandoned { rank }
        | Error::Revoked { rank } => Some(*rank),
        Error::JoinTimedOut { missing, .. } => missing.first().copied(),
        Error::Handler(inner) => rank_in(inner),
        _ => None,
    }
}

#[cfg(test)]
mod tests {
    use std::ffi::CStr;

    use super::*;
    use crate::native::boundary::boundary;

    #[test]
    fn a_panic_becomes_an_error_number() {
        assert_eq!(boundary(|| panic!("on purpose")), PSHM_ERR_PANIC);
        // SAFETY: the text lasts until the next failure.
        let message = unsafe { CStr::from_ptr(pshm_last_error()) };
        assert_eq!(message, c"pshm has a bug (on purpose); please report it");
    }
}
