//! Threads that sleep on events in the place of tasks and event loops, and wake those.
//!
//! One sleeps on up to 127 events with `futex_waitv`. Where that is refused, as before Linux 5.16, each event takes a thread.

use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU32};
use std::sync::{Arc, Weak};
use std::task::Waker;
use std::time::Duration;

use crate::Result;
use crate::os::background::Background;
use crate::os::fork::{Origin, PerProcess};
use crate::os::futex::{self, MOST_WORDS};
use crate::os::memory::Shared;
use crate::os::mutex::Mutex;
use crate::sync::event::{Event, Fenced, Ticket};

/// A thread that sleeps on one event alone can miss a change of its orders. It looks at them this often.
const LONE_SLEEP: Duration = Duration::from_millis(250);

static CURRENT: PerProcess<Weak<Watchers>> = PerProcess::new();

/// The right to sleep on an event until its next notification.
#[derive(Clone)]
pub struct Sleep {
    word: Shared<AtomicU32>,
    expected: u32,
}

impl Sleep {
    pub fn new<const FLAG_BITS: u32>(event: &Shared<Event<FLAG_BITS>>, ticket: Ticket) -> Self {
        Self { word: event.map(Event::word), expected: ticket.value() }
    }

    pub fn is_over(&self) -> bool {
        self.word.load(Relaxed) != self.expected
    }

    pub fn as_pair(&self) -> (&AtomicU32, u32) {
        (&self.word, self.expected)
    }

    pub fn is_same(&self, other: &Self) -> bool {
        std::ptr::eq::<AtomicU32>(&*self.word, &*other.word) && self.expected == other.expected
    }
}

/// The threads end with it.
pub struct Watchers {
    threads: Mutex<Vec<(Arc<Post>, Background)>>,
    origin: Origin,
}

/// What one thread watches.
#[derive(Default)]
struct Post {
    /// An entry stays until its `Watch` is dropped, but gives up its contents once it has woken its task.
    entries: Mutex<slab::Slab<Option<(Sleep, Waker)>>>,
    changed: Event,
    stop: AtomicBool,
}

/// Dropping it calls the wake-up off.
pub struct Watch {
    post: Arc<Post>,
    key: usize,
    origin: Origin,
    pub sleep: Sleep,
}

impl Watchers {
    pub fn of_this_process() -> Arc<Self> {
        let mut current = CURRENT.lock();
        current.upgrade().unwrap_or_else(|| {
            let new = Arc::new(Self { threads: Mutex::default(), origin: Origin::here() });
            *current = Arc::downgrade(&new);
            new
        })
    }

    /// Calls `waker` once the sleep is over.
    pub fn watch(&self, sleep: Sleep, waker: Waker) -> Result<Watch> {
        let (mut threads, most) = (self.threads.lock(), if futex::can_wait_on_many() { MOST_WORDS - 1 } else { 1 });
        let post = match threads.iter().find(|(post, _)| post.entries.lock().len() < most) {
            Some((post, _)) => post.clone(),
            None => {
                let post = Arc::new(Post::default());
                let attended = post.clone();
                threads.push((post.clone(), Background::spawn(c"pshm-watcher", move || attended.attend())?));
                post
            }
        };
        let key = post.entries.lock().insert(Some((sleep.clone(), waker)));
        drop(threads);
        post.changed.notify(Fenced::ByBoth);
        Ok(Watch { post, key, origin: self.origin, sleep })
    }
}

impl Post {
    fn attend(&self) {
        loop {
            let (ticket, mut sleeps, mut due) = (self.changed.prepare_to_sleep(), Vec::new(), Vec::new());
            if self.stop.load(Relaxed) {
                return;
            }
            for (_, entry) in self.entries.lock().iter_mut() {
                due.extend(entry.take_if(|(sleep, _)| sleep.is_over()));
                sleeps.extend(entry.as_ref().map(|(sleep, _)| sleep.clone()));
            }
            // A waker's panic has been reported by its hook, and must not strand the others.
            let wake = |(_, waker): (Sleep, Waker)| {
                _ = std::panic::catch_unwind(std::panic::AssertUnwindSafe(|| waker.wake()))
            };
            due.into_iter().for_each(wake);
            let orders = (self.changed.word(), ticket.value());
            match &sleeps[..] {
                [] => self.changed.sleep(ticket, None),
                _ if futex::can_wait_on_many() => {
                    futex::wait_on_many(sleeps.iter().map(Sleep::as_pair).chain([orders]), None);
                }
                [first, ..] => futex::wait(&first.word, first.expected, Some(LONE_SLEEP)),
            }
        }
    }
}

impl Drop for Watch {
    fn drop(&mut self) {
        // In a forked child, the thread may have left the lock held.
        let entry = self.origin.is_here().then(|| self.post.entries.lock().remove(self.key));
        // The thread keeps the event's memory for as long as it sleeps there.
        if let Some(Some((sleep, _))) = entry {
            self.post.changed.notify(Fenced::ByBoth);
            if !futex::can_wait_on_many() {
                futex::wake_all(&sleep.word);
            }
        }
    }
}

impl Drop for Watchers {
    fn drop(&mut self) {
        if self.origin.is_here() {
            for (post, _) in self.threads.lock().iter() {
                post.stop.store(true, Relaxed);
                post.changed.notify(Fenced::ByBoth);
            }
        }
    }
}
