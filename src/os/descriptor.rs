//! Descriptors that keep out of the program's way.
//!
//! A program may have closed its standard streams, and may close pshm's descriptors and open files of its own at the
//! same numbers. So none is below 3, and each is checked before every use.

use std::io::Write;
use std::os::fd::{AsRawFd, BorrowedFd, IntoRawFd, OwnedFd, RawFd};
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Arc, OnceLock};

use nix::fcntl::{FcntlArg, OFlag, fcntl};
use nix::sys::stat::{Mode, fstat};

use super::fork::{Key, Resource, resources};
use crate::{Error, Result};

/// An owned descriptor.
pub struct Descriptor(Arc<Number>);

/// What a forked child gets.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum InChild {
    Closed,
    Kept,
    /// For an eventfd whose number the program knows.
    NewEventFd,
}

pub(super) struct Number {
    raw: RawFd,
    fingerprint: Option<Fingerprint>,
    in_child: InChild,
    /// While this mapping is on loan, a child gets a new open file in place of what `in_child` says.
    mapping: OnceLock<Arc<dyn Resource>>,
    is_lost: AtomicBool,
}

/// Device, inode and mark.
type Fingerprint = (u64, u64, libc::c_int);

/// From `<fcntl.h>`. The signal is kept with the open file, and without `O_ASYNC` it is never sent. So it serves as a
/// mark, which tells pshm's eventfd from the program's, although all have one inode.
const F_SETSIG: libc::c_int = 10;
const F_GETSIG: libc::c_int = 11;
const MARK: libc::c_int = 61;

fn mark(raw: RawFd) {
    // SAFETY: it takes no pointers. Where it is refused, the fingerprint goes without.
    unsafe { libc::fcntl(raw, F_SETSIG, MARK) };
}

fn fingerprint(raw: RawFd) -> Option<Fingerprint> {
    // SAFETY: both calls only look, and fail if the number is closed.
    unsafe {
        fstat(BorrowedFd::borrow_raw(raw)).ok().map(|file| (file.st_dev, file.st_ino, libc::fcntl(raw, F_GETSIG)))
    }
}

impl Descriptor {
    /// `open` must not block: forks wait for it.
    pub fn new<E>(in_child: InChild, open: impl FnOnce() -> Result<OwnedFd, E>) -> Result<Self, E> {
        Self::several(in_child, || Ok(vec![open()?])).map(|mut one| one.remove(0))
    }

    pub(super) fn several<E>(
        in_child: InChild,
        open: impl FnOnce() -> Result<Vec<OwnedFd>, E>,
    ) -> Result<Vec<Self>, E> {
        let mut resources = resources();
        let _plugs = Plugs::new();
        let enter = |opened: OwnedFd| {
            let raw = opened.into_raw_fd();
            mark(raw);
            let (mapping, is_lost) = Default::default();
            let number = Arc::new(Number { raw, fingerprint: fingerprint(raw), in_child, mapping, is_lost });
            resources.insert(Key::Descriptor(raw), number.clone()).inspect(|before| before.displace());
            Self(number)
        };
        // Another thread may have had a low number just when the plugs went in. At the limit, it has to do.
        let raise =
            |opened: OwnedFd| if opened.as_raw_fd() < 3 { opened.try_clone().unwrap_or(opened) } else { opened };
        Ok(open()?.into_iter().map(raise).map(enter).collect())
    }

    /// Fails if it is pshm's no longer.
    pub fn get(&self) -> Result<BorrowedFd<'_>> {
        let action = "use a descriptor of pshm's, which the program must leave open";
        self.0.get().ok_or(Error::Os { action, errno: libc::EBADF })
    }

    /// For the program, which knows what it has closed.
    pub(super) fn unchecked(&self) -> BorrowedFd<'_> {
        // SAFETY: pshm closes it only on drop.
        unsafe { BorrowedFd::borrow_raw(self.0.raw) }
    }

    /// A path that leads to the open file. `/proc/self` lists no descriptors once the main thread has ended.
    pub(super) fn link(&self) -> Result<String> {
        Ok(format!("/proc/thread-self/fd/{}", self.get()?.as_raw_fd()))
    }

    pub(super) fn reopen_in_child_of(&self, mapping: Arc<dyn Resource>) {
        let _no_fork = resources();
        self.0.mapping.get_or_init(|| mapping);
    }

    pub(super) fn number(&self) -> Arc<Number> {
        self.0.clone()
    }
}

impl Number {
    pub(super) fn get(&self) -> Option<BorrowedFd<'_>> {
        let is_ours =
            !self.is_lost.load(Relaxed) && fingerprint(self.raw).is_some_and(|now| Some(now) == self.fingerprint);
        // SAFETY: it is open, as just seen.
        is_ours.then(|| unsafe { BorrowedFd::borrow_raw(self.raw) })
    }

    /// Puts a new open file, which has no locks, at the same number. It runs in a new child, which may give up its
    /// rights before it needs the file.
    fn reopen(&self) -> bool {
        let mut link = [0; 40];
        _ = write!(&mut link[..], "/proc/thread-self/fd/{}", self.raw);
        // SAFETY: `link` ends in NUL, the number is ours, and no other thread runs.
        unsafe {
            let new = libc::open(link.as_ptr().cast(), libc::O_RDWR | libc::O_CLOEXEC);
            let is_replaced = new >= 0 && libc::dup3(new, self.raw, libc::O_CLOEXEC) >= 0;
            libc::close(new);
            mark(self.raw);
            is_replaced
        }
    }

    fn close(&self) {
        if self.get().is_some() {
            // SAFETY: it is ours, and is never used again.
            unsafe { libc::close(self.raw) };
        }
        self.displace();
    }
}

impl Resource for Number {
    fn pass_to_child(&self) {
        if self.mapping.get().is_some_and(|mapping| mapping.is_on_loan()) && self.get().is_some() && self.reopen() {
            return;
        }
        match self.in_child {
            InChild::Closed => self.close(),
            // SAFETY: the number is ours, and is open again before anything else runs. Closing it first leaves one free
            // even at the limit.
            InChild::NewEventFd if self.get().is_some() => unsafe {
                libc::close(self.raw);
                let new = libc::eventfd(0, libc::EFD_CLOEXEC | libc::EFD_NONBLOCK);
                if new != self.raw {
                    libc::dup3(new, self.raw, libc::O_CLOEXEC);
                    libc::close(new);
                }
                mark(self.raw);
            },
            InChild::NewEventFd | InChild::Kept => {}
        }
    }

    fn displace(&self) {
        self.is_lost.store(true, Relaxed);
    }
}

impl std::fmt::Debug for Descriptor {
    fn fmt(&self, formatter: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        self.0.raw.fmt(formatter)
    }
}

impl Drop for Descriptor {
    fn drop(&mut self) {
        let (mut resources, key) = (resources(), Key::Descriptor(self.0.raw));
        if resources.get(&key).is_some_and(|entered| std::ptr::addr_eq(&**entered, &*self.0)) {
            resources.remove(&key);
        }
        self.0.close();
    }
}

/// Fills the free numbers below 3 with descriptors that can be neither read nor written. Moving a new descriptor away
/// afterwards would leave a moment in which another thread's output went to it.
struct Plugs(Vec<OwnedFd>);

impl Plugs {
    fn new() -> Self {
        let open = || nix::fcntl::open("/", OFlag::O_PATH | OFlag::O_CLOEXEC, Mode::empty()).ok();
        // SAFETY: it only looks.
        let free = (0..3).filter(|&raw| unsafe { libc::fcntl(raw, libc::F_GETFD) } == -1);
        Self(free.filter_map(|_| open()).collect())
    }
}

impl Drop for Plugs {
    /// Another thread may have put a stream there meanwhile.
    fn drop(&mut self) {
        let is_replaced = |plug: &OwnedFd| !fcntl(plug, FcntlArg::F_GETFL).is_ok_and(|flags| flags & libc::O_PATH != 0);
        self.0.drain(..).filter(is_replaced).for_each(std::mem::forget);
    }
}
