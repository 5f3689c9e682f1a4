//! What a forked child inherits, and telling it from its parent.
//!
//! A child that kept pshm's descriptors and mappings would keep a dead job's memory and name alive, hide its parent's
//! death, and could write into a living job. So each is listed here, and says what becomes of it in a child.

use std::any::Any;
use std::cell::RefCell;
use std::collections::BTreeMap;
use std::mem::ManuallyDrop;
use std::os::fd::RawFd;
use std::panic::RefUnwindSafe;
use std::sync::atomic::Ordering::{AcqRel, Acquire, Relaxed};
use std::sync::atomic::{AtomicI32, AtomicPtr, AtomicU32, AtomicU64};
use std::sync::{Arc, MutexGuard, Weak};

use super::mutex::Mutex;

/// Locked across each fork, and from each creation to its entry, so that a child misses nothing.
static RESOURCES: Mutex<Resources> = Mutex::new(BTreeMap::new());
static FORKS: AtomicU32 = AtomicU32::new(0);
static MARK: AtomicU64 = AtomicU64::new(0);

pub(super) type Resources = BTreeMap<Key, Arc<dyn Resource>>;

/// Mappings come first, since a child may need a descriptor to replace one.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Key {
    Mapping(usize),
    Descriptor(RawFd),
}

pub(super) trait Resource: Send + Sync + RefUnwindSafe {
    /// Runs in a new child, so it may neither lock nor allocate.
    fn pass_to_child(&self);
    /// Its key has come round again, so the program must have closed it.
    fn displace(&self) {}
    /// For a mapping: whether the program has any of its bytes on loan.
    fn is_on_loan(&self) -> bool {
        false
    }
    /// For a mapping: its owner, if it has one and contains the address.
    fn owner_of(&self, _address: usize) -> Option<Weak<dyn Any + Send + Sync>> {
        None
    }
}

thread_local! {
    static HELD_ACROSS_FORK: RefCell<ManuallyDrop<Option<MutexGuard<'static, Resources>>>> =
        const { RefCell::new(ManuallyDrop::new(None)) };
}

pub(super) fn resources() -> MutexGuard<'static, Resources> {
    watch_forks();
    RESOURCES.lock()
}

/// Unlike `std::sync::Once`, `pthread_once` starts over in a child that was forked half way. The hooks may then run twice.
fn watch_forks() {
    static ONCE: AtomicI32 = AtomicI32::new(libc::PTHREAD_ONCE_INIT);
    extern "C" fn install() {
        // SAFETY: the hooks are plain functions, and the child's makes only async-signal-safe calls.
        unsafe { libc::pthread_atfork(Some(before), Some(in_parent), Some(in_child)) };
    }
    // SAFETY: only this call touches the word.
    unsafe { libc::pthread_once(ONCE.as_ptr(), install) };
}

extern "C" fn before() {
    HELD_ACROSS_FORK.with_borrow_mut(|held| _ = held.get_or_insert_with(|| RESOURCES.lock()));
}

extern "C" fn in_parent() {
    HELD_ACROSS_FORK.with_borrow_mut(|held| **held = None);
}

extern "C" fn in_child() {
    if let Some(resources) = HELD_ACROSS_FORK.with_borrow_mut(|held| held.take()) {
        FORKS.fetch_add(1, Relaxed);
        MARK.store(0, Relaxed);
        resources.values().for_each(|resource| resource.pass_to_child());
    }
}

/// Gives this process its `mark`, unless it has one.
pub fn choose_mark() {
    _ = MARK.compare_exchange(0, super::random() | 1, Relaxed, Relaxed);
}

/// A random number that tells this process from its parent and from all others; 0 until `choose_mark`.
#[inline(always)]
pub fn mark() -> u64 {
    MARK.load(Relaxed)
}

/// The process that made a handle.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Origin(u32);

impl Origin {
    #[inline(always)]
    pub fn here() -> Self {
        Self(FORKS.load(Relaxed))
    }

    /// How many forks lie between it and the first process.
    #[inline(always)]
    pub fn forks(self) -> u64 {
        self.0.into()
    }

    #[inline(always)]
    pub fn is_here(self) -> bool {
        self.0 == FORKS.load(Relaxed)
    }

    #[inline(always)]
    pub fn check(self) -> crate::Result<()> {
        if self.is_here() { Ok(()) } else { Err(crate::Error::Forked) }
    }
}

/// A static behind a mutex that starts afresh in a child, where the thread that held it may be missing.
pub struct PerProcess<T>(AtomicPtr<Generation<T>>);

struct Generation<T> {
    origin: Origin,
    value: Mutex<T>,
    /// So that leak checkers find it.
    _parents: *mut Self,
}

impl<T: Default + Send> PerProcess<T> {
    pub const fn new() -> Self {
        Self(AtomicPtr::new(std::ptr::null_mut()))
    }

    pub fn lock(&'static self) -> MutexGuard<'static, T> {
        watch_forks();
        loop {
            let known = self.0.load(Acquire);
            // SAFETY: a generation that has been published is never freed.
            if let Some(current) = unsafe { known.as_ref() }.filter(|generation| generation.origin.is_here()) {
                return current.value.lock();
            }
            let new = Box::into_raw(Box::new(Generation {
                origin: Origin::here(),
                value: Mutex::default(),
                _parents: known,
            }));
            if self.0.compare_exchange(known, new, AcqRel, Acquire).is_err() {
                // SAFETY: nobody else has seen it.
                drop(unsafe { Box::from_raw(new) });
            }
        }
    }
}
