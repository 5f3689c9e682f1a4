//! Shared mappings, and what a forked child finds in their place.
//!
//! One with bytes on loan to the program stays. Any other becomes private zeros, so that the child keeps no memory alive.

use std::any::Any;
use std::os::fd::{AsRawFd, BorrowedFd};
use std::ptr::{self, NonNull};
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU64, AtomicUsize};
use std::sync::{Arc, OnceLock, Weak};

use libc::{MAP_FAILED, MAP_FIXED, MAP_NORESERVE, MAP_PRIVATE, PROT_READ, PROT_WRITE};
use nix::errno::Errno;

use super::descriptor::{Descriptor, Number};
use super::fork::{Key, Origin, Resource, resources};
use super::limits;
use super::mutex::Mutex;
use crate::Result;

pub struct Mapping(Arc<Range>);

struct Range {
    address: usize,
    len: usize,
    origin: Origin,
    loans: AtomicUsize,
    /// It changes only under the forks' lock.
    queues: Mutex<Vec<Queue>>,
    view: OnceLock<View>,
    /// It too changes only under the forks' lock.
    owner: Mutex<Option<Weak<dyn Any + Send + Sync>>>,
}

/// What [`Region::set_owner`](super::memory::Region::set_owner) gave the mapping that contains an address.
pub fn owner_of(address: usize) -> Option<Arc<dyn Any + Send + Sync>> {
    let owner = resources().range(..=Key::Mapping(address)).next_back()?.1.owner_of(address);
    owner?.upgrade()
}

/// Addresses in the mapping. Bytes may be on loan while the word of `words` at the offset in `head` is not zero.
pub(super) struct Queue {
    pub head: usize,
    pub words: std::ops::Range<usize>,
}

/// For a mapping of a whole file of which a child may read the end, and change nothing.
struct View {
    start: usize,
    file: Arc<Number>,
    is_in_place: AtomicBool,
}

/// While it exists, a forked child keeps the mapping.
pub struct OnLoan(Arc<Mapping>);

impl Mapping {
    pub(super) fn new(file: BorrowedFd<'_>, offset: usize, len: usize) -> Result<Self> {
        Self::with_access(file, offset, len, PROT_READ | PROT_WRITE)
    }

    pub(super) fn with_access(file: BorrowedFd<'_>, offset: usize, len: usize, access: libc::c_int) -> Result<Self> {
        let mut resources = resources();
        // After `mlockall`, a mapping that can be read would get all its pages at once. This way they are locked on use.
        // SAFETY: the kernel chooses an unused address.
        let start = unsafe {
            libc::mmap(ptr::null_mut(), len, libc::PROT_NONE, libc::MAP_SHARED, file.as_raw_fd(), offset as libc::off_t)
        };
        if start == MAP_FAILED {
            return Err(limits::blame_for_mapping(Errno::last()));
        }
        let (address, (loans, queues, view, owner)) = (start.expose_provenance(), Default::default());
        let range = Arc::new(Range { address, len, origin: Origin::here(), loans, queues, view, owner });
        resources.insert(Key::Mapping(address), range.clone());
        drop(resources);
        let mapping = Self(range);
        // SAFETY: the range has just been mapped. A core dump would allocate every page of a sparse file.
        let opened = unsafe {
            libc::madvise(start, len, libc::MADV_DONTDUMP);
            libc::mprotect(start, len, access)
        };
        Errno::result(opened).map(|_| mapping).map_err(limits::blame_for_mapping)
    }

    pub(super) fn start(&self) -> NonNull<u8> {
        NonNull::new(ptr::with_exposed_provenance_mut(self.0.address)).expect("mmap never returns null")
    }

    pub(super) fn len(&self) -> usize {
        self.0.len
    }

    pub(super) fn lend(self: &Arc<Self>) -> OnLoan {
        self.0.loans.fetch_add(1, Relaxed);
        OnLoan(self.clone())
    }

    pub(super) fn set_owner(&self, owner: Weak<dyn Any + Send + Sync>) {
        let _no_fork = resources();
        *self.0.owner.lock() = Some(owner);
    }

    /// Gives a child that keeps this mapping the descriptor too, on an open file of its own.
    pub(super) fn pass_on_with(&self, file: &Descriptor) {
        file.reopen_in_child_of(self.0.clone());
    }

    /// In a child, the threads that are missing never drop their views. So this lets the memory go without them.
    pub(super) fn let_go_if_inherited(&self) {
        if !self.0.origin.is_here() {
            self.0.replace(0, self.0.len, None);
        }
    }

    /// # Safety
    /// Its addresses lie in this mapping, and are multiples of 8.
    pub(super) unsafe fn lend_while_not_empty(&self, queue: Queue) {
        let _no_fork = resources();
        self.0.queues.lock().push(queue);
    }

    /// Limits what a child keeps to a private view of the file from `start` on, which is a multiple of the page size.
    pub(super) fn lend_only_a_view(&self, start: usize, file: &Descriptor) {
        assert!(start < self.0.len);
        let _no_fork = resources();
        self.0.view.get_or_init(|| View { start, file: file.number(), is_in_place: false.into() });
    }
}

impl Range {
    /// Puts a private mapping of the file, or else of zeros, over the bytes from `start` to `end`.
    fn replace(&self, start: usize, end: usize, file: Option<BorrowedFd<'_>>) -> bool {
        let (flags, file, offset) = file.map_or((libc::MAP_ANONYMOUS, -1, 0), |file| (0, file.as_raw_fd(), start));
        let (at, flags) = ((self.address + start) as *mut _, flags | MAP_FIXED | MAP_PRIVATE | MAP_NORESERVE);
        // SAFETY: the range is ours, and stays mapped.
        unsafe {
            let map = |access| libc::mmap(at, end - start, access, flags, file, offset as libc::off_t) != MAP_FAILED;
            // Strict overcommit may refuse that much writable memory.
            let is_replaced = map(PROT_READ | PROT_WRITE) || map(PROT_READ);
            libc::madvise(at, end - start, libc::MADV_DONTDUMP);
            is_replaced
        }
    }
}

impl Resource for Range {
    fn pass_to_child(&self) {
        let zeros_end = match self.view.get() {
            _ if !self.is_on_loan() => self.len,
            None => return,
            Some(view) if view.is_in_place.swap(true, Relaxed) => return,
            Some(view) if view.file.get().is_some_and(|file| self.replace(view.start, self.len, Some(file))) => {
                view.start
            }
            Some(_) => self.len,
        };
        self.replace(0, zeros_end, None);
    }

    fn is_on_loan(&self) -> bool {
        // SAFETY: they are words of this mapping.
        let read = |address: usize| unsafe { &*ptr::with_exposed_provenance::<AtomicU64>(address) }.load(Relaxed);
        let has_any = |Queue { head, words }: &Queue| {
            let first = words.start.saturating_add(read(*head) as usize & !7);
            words.contains(&first) && read(first) != 0
        };
        self.loans.load(Relaxed) != 0 || self.queues.lock().iter().any(has_any)
    }

    fn owner_of(&self, address: usize) -> Option<Weak<dyn Any + Send + Sync>> {
        self.owner.lock().clone().filter(|_| address - self.address < self.len)
    }
}

impl Drop for Mapping {
    fn drop(&mut self) {
        let mut resources = resources();
        resources.remove(&Key::Mapping(self.0.address));
        // SAFETY: every view of it has gone.
        unsafe { libc::munmap(self.start().as_ptr().cast(), self.0.len) };
    }
}

impl Drop for OnLoan {
    fn drop(&mut self) {
        let range = &self.0.0;
        if range.loans.fetch_sub(1, Relaxed) == 1 && range.view.get().is_none() {
            self.0.let_go_if_inherited();
        }
    }
}
