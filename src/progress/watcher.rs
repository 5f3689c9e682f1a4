//! Turning the doorbell into a descriptor: a thread sleeps in the event loop's place.
//!
//! The loop takes a ticket, and looks for work afterwards like any waiter. The thread sleeps on that
//! ticket and raises a flag when it is void. So senders need no descriptor and do nothing new.

use std::os::fd::{AsFd, BorrowedFd};
use std::sync::{Arc, Condvar, PoisonError};

use crate::Result;
use crate::os::background::Background;
use crate::os::eventfd::Flag;
use crate::os::mutex::Mutex;
use crate::segment::seat::Seat;
use crate::sync::event::Ticket;

pub struct Watcher {
    post: Arc<Post>,
    _thread: Background,
}

/// What the loop and the thread share.
struct Post {
    seat: Arc<Seat>,
    flag: Flag,
    orders: Mutex<Orders>,
    new_orders: Condvar,
}

#[derive(Default)]
struct Orders {
    /// The latest, until the thread takes it.
    ticket: Option<Ticket>,
    stop: bool,
    /// The segment's count of alarms at the last `clear`.
    alarms: u64,
}

impl Watcher {
    /// `has_work` is as for `clear`.
    pub fn start(seat: &Arc<Seat>, has_work: impl FnOnce() -> bool) -> Result<Self> {
        seat.segment().origin.check()?;
        let (seat, flag) = (seat.clone(), Flag::new()?);
        let post = Arc::new(Post { seat, flag, orders: Mutex::default(), new_orders: Condvar::new() });
        post.arm(has_work)?;
        let watched = post.clone();
        Ok(Self { post, _thread: Background::spawn(c"pshm-events", move || watched.watch())? })
    }

    /// If `has_work` finds none, a wake-up must follow once there is some.
    pub fn clear(&self, has_work: impl FnOnce() -> bool) -> Result<()> {
        self.post.seat.segment().origin.check()?;
        self.post.arm(has_work)
    }
}

impl Post {
    fn arm(&self, has_work: impl FnOnce() -> bool) -> Result<()> {
        let mut orders = self.orders.lock();
        self.flag.lower()?;
        orders.ticket = Some(self.seat.prepare_to_sleep());
        let (has_work, alarms) = (has_work(), self.seat.segment().alarms());
        if std::mem::replace(&mut orders.alarms, alarms) != alarms || has_work {
            // The loop will be back, so the thread has nothing to watch for.
            orders.ticket = None;
            self.flag.raise();
        } else {
            drop(orders);
            self.new_orders.notify_one();
        }
        Ok(())
    }

    fn watch(&self) {
        let mut orders = self.orders.lock();
        while !orders.stop {
            let Some(ticket) = orders.ticket.take() else {
                orders = self.new_orders.wait(orders).unwrap_or_else(PoisonError::into_inner);
                continue;
            };
            drop(orders);
            self.seat.doorbell().bell.sleep(ticket, None);
            orders = self.orders.lock();
            // With a newer ticket, either the loop has seen the news or that ticket is void too.
            if orders.ticket.is_none() {
                self.flag.raise();
            }
        }
    }
}

impl AsFd for Watcher {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.post.flag.as_fd()
    }
}

impl Drop for Watcher {
    fn drop(&mut self) {
        // In a forked child, the thread may have left the lock held.
        if !self.post.seat.is_inherited() {
            self.post.orders.lock().stop = true;
            self.post.new_orders.notify_one();
            self.post.seat.doorbell().wake();
        }
    }
}
