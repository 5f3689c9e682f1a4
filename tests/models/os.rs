//! Stands in for `src/os`, on loom and the heap.
//!
//! Loom runs all of a model's threads on one real thread, and switches only before its own
//! operations. So std's thread-locals serve as the kernel's state, and add no ordering.
#![allow(unsafe_code)]

use std::cell::{Cell, RefCell};

use atomic::AtomicU32;

thread_local! {
    /// Who sleeps, and on which word.
    static SLEEPERS: RefCell<Vec<(*const AtomicU32, loom::thread::Thread)>> = RefCell::default();
    static CAN_WAIT_ON_BOTH: Cell<bool> = const { Cell::new(true) };
    static ARE_UPDATES_UNFENCED: Cell<bool> = const { Cell::new(false) };
}

/// Forgets the previous execution.
pub fn reset() {
    SLEEPERS.take();
    ARE_UPDATES_UNFENCED.take();
    thread::reset();
}

pub mod atomic {
    pub use loom::sync::atomic::{AtomicPtr, AtomicU32, AtomicU64, AtomicUsize, Ordering, fence};

    pub use super::thread::compiler_fence;

    pub fn fence_after_update() {
        if !super::ARE_UPDATES_UNFENCED.get() {
            fence(Ordering::SeqCst);
        }
    }

    /// Loom's fences would hide a missing acquire or release. So a model that needs no fence leaves them out.
    pub fn leave_out_fences_after_updates() {
        super::ARE_UPDATES_UNFENCED.set(true);
    }
}

pub mod cpu {
    pub fn pause(_nanos: u32) {}

    pub fn unlikely() {}
}

#[allow(dead_code, reason = "the models use only part")]
#[path = "../../src/os/mutex.rs"]
pub mod mutex;

/// Orders nothing but a waker before the threads that it really wakes, as the kernel does too.
pub mod futex {
    use std::time::Duration;

    use super::SLEEPERS;
    use super::atomic::AtomicU32;
    use super::atomic::Ordering::Relaxed;

    pub fn wait(word: &AtomicU32, expected: u32, _timeout: Option<Duration>) {
        wait_on_all(&[(word, expected)]);
    }

    pub fn wait_on_both(words: [(&AtomicU32, u32); 2], _timeout: Option<Duration>) {
        wait_on_all(&words);
    }

    pub fn can_wait_on_both() -> bool {
        super::CAN_WAIT_ON_BOTH.get()
    }

    /// For the rest of the test.
    pub fn refuse_waits_on_both() {
        super::CAN_WAIT_ON_BOTH.set(false);
    }

    /// As in the kernel, the thread queues on each word before it reads the next.
    fn wait_on_all(words: &[(&AtomicU32, u32)]) {
        let me = loom::thread::current();
        let queue = |&(word, expected): &(&AtomicU32, u32)| {
            // Unlike a load, this reads the latest value.
            let holds = word.compare_exchange(expected, expected, Relaxed, Relaxed).is_ok();
            SLEEPERS.with_borrow_mut(|sleepers| sleepers.extend(holds.then(|| (word as _, me.clone()))));
            holds
        };
        if words.iter().all(queue) {
            loom::thread::park();
        }
        SLEEPERS.with_borrow_mut(|sleepers| sleepers.retain(|(_, thread)| thread.id() != me.id()));
    }

    pub fn clear_and_wake_all(word: &AtomicU32, bits: u32) {
        word.fetch_and(!bits, Relaxed);
        wake_all(word);
    }

    pub fn wake_all(word: &AtomicU32) {
        SLEEPERS.with_borrow_mut(|sleepers| {
            sleepers.extract_if(.., |(on, _)| std::ptr::eq(*on, word)).for_each(|(_, thread)| thread.unpark());
        });
    }
}

/// `membarrier` is ordered, one way or the other, with each compiler fence of each other thread.
/// Compiler fences are not ordered with one another, nor with ordinary fences.
pub mod thread {
    use std::cell::{Cell, RefCell};
    use std::rc::Rc;

    use super::atomic::AtomicU32;
    use super::atomic::Ordering::{self, AcqRel};

    std::thread_local! {
        /// A word for each thread, on which the two kinds of fence meet.
        static CORES: RefCell<Rc<[AtomicU32]>> = RefCell::default();
        static CORES_TAKEN: Cell<usize> = const { Cell::new(0) };
        static IS_MEMBARRIER_LEFT_OUT: Cell<bool> = const { Cell::new(false) };
    }
    loom::thread_local! {
        static CORE: usize = CORES_TAKEN.replace(CORES_TAKEN.get() + 1);
    }

    pub(super) fn reset() {
        CORES.take();
        CORES_TAKEN.take();
        IS_MEMBARRIER_LEFT_OUT.take();
    }

    /// Without this, compiler fences do nothing, which keeps the other models small.
    pub fn enable_remote_fences(threads: usize) {
        CORES.set((0..threads).map(|_| 0.into()).collect());
    }

    pub fn compiler_fence(_: Ordering) {
        let cores = CORES.with_borrow(Rc::clone);
        if !cores.is_empty() {
            cores[CORE.with(|&core| core)].fetch_add(1, AcqRel);
        }
    }

    /// So few that the favour changes hands within a model.
    pub const LOCKS_PER_FENCE: u32 = 2;

    pub fn id() -> usize {
        2 + 2 * CORE.with(|&core| core)
    }

    pub fn wait_for_another(_tries: &mut u32) {
        loom::thread::yield_now();
    }

    pub fn can_fence_threads() -> bool {
        CORES.with_borrow(|cores| !cores.is_empty())
    }

    /// Makes `fence_threads` a fence of the calling thread alone, to show that a model needs more.
    pub fn leave_out_membarrier() {
        IS_MEMBARRIER_LEFT_OUT.set(true);
    }

    pub fn fence_threads() {
        if IS_MEMBARRIER_LEFT_OUT.get() { super::atomic::fence(Ordering::SeqCst) } else { _ = fence_processes() }
    }

    pub const DRAIN_TIME: std::time::Duration = std::time::Duration::ZERO;

    pub fn fence_processes() -> bool {
        for core in CORES.with_borrow(Rc::clone).iter() {
            core.fetch_add(1, AcqRel);
        }
        true
    }
}

pub mod memory {
    use super::atomic::AtomicU64;
    use super::atomic::Ordering::Relaxed;

    pub type Shared<T> = std::rc::Rc<T>;

    /// Loom's atomics have sizes of their own.
    macro_rules! overlay {
        ($($layout:tt)*) => {};
    }
    pub(crate) use overlay;

    /// Headers and payloads share its words, so that an old payload can pass for a header.
    #[derive(Clone)]
    pub struct Region(Shared<[AtomicU64]>);

    impl Region {
        pub fn zeroed(len: usize) -> Self {
            Self((0..len / 8).map(|_| 0.into()).collect())
        }

        pub fn len(&self) -> usize {
            self.0.len() * 8
        }

        pub fn atomic(&self, offset: usize) -> &AtomicU64 {
            &self.0[offset / 8]
        }

        /// # Safety
        /// None is needed: this one checks.
        pub unsafe fn word_unchecked(&self, offset: usize) -> &AtomicU64 {
            self.atomic(offset)
        }

        pub fn write_payload(&self, offset: usize, value: u64) {
            self.atomic(offset).store(value, Relaxed);
        }

        /// A plain read: it fails the model if any write to the word is not ordered with it.
        pub fn read_payload(&self, offset: usize) -> u64 {
            // SAFETY: loom panics on a race, and there is only one real thread.
            unsafe { self.atomic(offset).unsync_load() }
        }
    }
}
