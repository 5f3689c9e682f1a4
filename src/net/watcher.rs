//! Turning the doorbell into a descriptor: a thread sleeps in the event loop's place.
//!
//! The loop takes a ticket, and looks for work afterwards like any waiter. The thread sleeps on that
//! ticket and raises a flag when it is void. So senders need no descriptor and do nothing new.

use std::os::fd::{AsFd, BorrowedFd};
use std::sync::{Arc, Condvar, Mutex, MutexGuard, PoisonError};

use super::Net;
use super::inbox::Inbox;
use crate::Result;
use crate::os::eventfd::Flag;
use crate::os::fork::Origin;
use crate::os::memory::Shared;
use crate::os::thread::Background;
use crate::segment::doorbell::Ticket;
use crate::segment::layout::{Doorbell, KINDS, Kind};

pub struct Watcher {
    post: Arc<Post>,
    origin: Origin,
    _thread: Background,
}

/// What the loop and the thread share.
struct Post {
    doorbell: Shared<Doorbell>,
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

/// Whether a ready ring is work for an event loop. Where it is not, a wake-up must follow once it is.
fn is_work(inbox: &Inbox, kind: Kind) -> bool {
    // A thread that holds the lock wakes us as it lets go, and a poll that finds no room asks for it.
    match kind {
        Kind::Plain => !inbox.awaits_chunks(),
        _ => inbox.reader.try_lock().is_some_and(|reader| !reader.short_of_room),
    }
}

impl Watcher {
    pub fn start(net: &Net) -> Result<Self> {
        let origin = net.segment().origin;
        origin.check()?;
        let (doorbell, flag) = (net.doorbell.clone(), Flag::new()?);
        let post = Arc::new(Post { doorbell, flag, orders: Mutex::default(), new_orders: Condvar::new() });
        // A stalled ring may have got its room while nobody watched.
        post.arm(net, |_, _| true);
        let watched = post.clone();
        Ok(Self { post, origin, _thread: Background::spawn("pshm-events", move || watched.watch())? })
    }

    pub fn clear(&self, net: &Net) -> Result<()> {
        self.origin.check()?;
        self.post.arm(net, is_work);
        Ok(())
    }
}

impl Post {
    fn orders(&self) -> MutexGuard<'_, Orders> {
        self.orders.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn arm(&self, net: &Net, counts: impl Fn(&Inbox, Kind) -> bool) {
        let mut orders = self.orders();
        self.flag.lower();
        orders.ticket = Some(self.doorbell.prepare_to_sleep());
        net.fences.insist();
        let has_work = KINDS.into_iter().any(|kind| {
            self.doorbell.senders(kind).filter_map(|from| net.ready_inbox(from, kind)).any(|inbox| counts(inbox, kind))
        });
        let alarms = net.segment().alarms();
        if std::mem::replace(&mut orders.alarms, alarms) != alarms || has_work {
            // The loop will be back, so the thread has nothing to watch for.
            orders.ticket = None;
            self.flag.raise();
        } else {
            drop(orders);
            self.new_orders.notify_one();
        }
    }

    fn watch(&self) {
        let mut orders = self.orders();
        while !orders.stop {
            let Some(ticket) = orders.ticket.take() else {
                orders = self.new_orders.wait(orders).unwrap_or_else(PoisonError::into_inner);
                continue;
            };
            drop(orders);
            self.doorbell.sleep(ticket, None);
            orders = self.orders();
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
        if self.origin.is_here() {
            self.post.orders().stop = true;
            self.post.new_orders.notify_one();
            self.post.doorbell.wake();
        }
    }
}
