//! The store's own calls, with deadlines.
//!
//! They can wait for a name, for another's constructor, or for a process that is stopped inside the directory.

use super::{
    Array, Barrier, Block, BlockId, Condvar, Listing, MessageQueue, Mutex, Mutexes, Named, Object, Queue, RwLock,
    Semaphore, Store, Stored,
};
use crate::{Deadline, Result};

impl Store {
    /// As [`object`](Self::object), with a deadline.
    pub fn object_by<T: Stored>(
        &self,
        name: &str,
        deadline: impl Into<Deadline>,
        initial: impl FnOnce() -> T,
    ) -> Result<Object<T>> {
        self.by(deadline).object(name, initial)
    }

    /// As [`array`](Self::array), with a deadline.
    pub fn array_by<T: Stored>(
        &self,
        name: &str,
        len: usize,
        deadline: impl Into<Deadline>,
        initial: impl FnMut(usize) -> T,
    ) -> Result<Array<T>> {
        self.by(deadline).array(name, len, initial)
    }

    /// As [`mutex`](Self::mutex), with a deadline.
    pub fn mutex_by<T: Stored>(
        &self,
        name: &str,
        deadline: impl Into<Deadline>,
        initial: impl FnOnce() -> T,
    ) -> Result<Mutex<T>> {
        self.by(deadline).mutex(name, initial)
    }

    /// As [`mutexes`](Self::mutexes), with a deadline.
    pub fn mutexes_by<T: Stored>(
        &self,
        name: &str,
        len: usize,
        deadline: impl Into<Deadline>,
        initial: impl FnMut(usize) -> T,
    ) -> Result<Mutexes<T>> {
        self.by(deadline).mutexes(name, len, initial)
    }

    /// As [`condvar`](Self::condvar), with a deadline.
    pub fn condvar_by(&self, name: &str, deadline: impl Into<Deadline>) -> Result<Condvar> {
        self.by(deadline).condvar(name)
    }

    /// As [`barrier`](Self::barrier), with a deadline.
    pub fn barrier_by(&self, name: &str, parties: usize, deadline: impl Into<Deadline>) -> Result<Barrier> {
        self.by(deadline).barrier(name, parties)
    }

    /// As [`queue`](Self::queue), with a deadline.
    pub fn queue_by<T: Stored>(&self, name: &str, capacity: usize, deadline: impl Into<Deadline>) -> Result<Queue<T>> {
        self.by(deadline).queue(name, capacity)
    }

    /// As [`rwlock`](Self::rwlock), with a deadline.
    pub fn rwlock_by<T: Stored>(
        &self,
        name: &str,
        deadline: impl Into<Deadline>,
        initial: impl FnOnce() -> T,
    ) -> Result<RwLock<T>> {
        self.by(deadline).rwlock(name, initial)
    }

    /// As [`semaphore`](Self::semaphore), with a deadline.
    pub fn semaphore_by(&self, name: &str, count: u32, deadline: impl Into<Deadline>) -> Result<Semaphore> {
        self.by(deadline).semaphore(name, count)
    }

    /// As [`message_queue`](Self::message_queue), with a deadline.
    pub fn message_queue_by(
        &self,
        name: &str,
        capacity: usize,
        max_len: usize,
        deadline: impl Into<Deadline>,
    ) -> Result<MessageQueue> {
        self.by(deadline).message_queue(name, capacity, max_len)
    }

    /// As [`find`](Self::find), with a deadline.
    pub fn find_by<H: Named>(&self, name: &str, deadline: impl Into<Deadline>) -> Result<Option<H>> {
        self.by(deadline).find(name)
    }

    /// As [`wait_for`](Self::wait_for), with a deadline.
    pub fn wait_for_by<H: Named>(&self, name: &str, deadline: impl Into<Deadline>) -> Result<H> {
        self.by(deadline).wait_for(name)
    }

    /// As [`destroy`](Self::destroy), with a deadline.
    pub fn destroy_by(&self, name: &str, deadline: impl Into<Deadline>) -> Result<bool> {
        self.by(deadline).destroy(name)
    }

    /// As [`list`](Self::list), with a deadline.
    pub fn list_by(&self, deadline: impl Into<Deadline>) -> Result<Vec<Listing>> {
        self.by(deadline).list()
    }

    /// As [`allocate`](Self::allocate), with a deadline.
    pub fn allocate_by(&self, len: usize, align: usize, deadline: impl Into<Deadline>) -> Result<Block> {
        self.by(deadline).allocate(len, align)
    }

    /// As [`block`](Self::block), with a deadline.
    pub fn block_by(&self, id: BlockId, deadline: impl Into<Deadline>) -> Result<Block> {
        self.by(deadline).block(id)
    }

    /// As [`free`](Self::free), with a deadline.
    pub fn free_by(&self, id: BlockId, deadline: impl Into<Deadline>) -> Result<()> {
        self.by(deadline).free(id)
    }

    /// As [`blocks`](Self::blocks), with a deadline.
    pub fn blocks_by(&self, deadline: impl Into<Deadline>) -> Result<Vec<BlockId>> {
        self.by(deadline).blocks()
    }

    /// As [`free_bytes`](Self::free_bytes), with a deadline.
    pub fn free_bytes_by(&self, deadline: impl Into<Deadline>) -> Result<usize> {
        self.by(deadline).free_bytes()
    }
}
