//! Threads that sleep on events in the place of tasks and event loops, and wake those.
//!
//! One sleeps on up to 127 events with `futex_waitv`. Where that is refused, as before Linux 5.16, each event takes a thread.

use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU32, AtomicU64};
use std::sync::{Arc, Weak};
use std::task::Waker;
use std::time::Duration;

use crate::Result;
use crate::os::background::{self, Background};
use crate::os::fork::{Origin, PerProcess};
use crate::os::futex::{self, MOST_WORDS};
use crate::os::memory::Shared;
use crate::os::mutex::Mutex;
use crate::os::thread::wait_for_another;
use crate::sync::event::{ASLEEP, Event, Fenced, Ticket};

/// With nothing to watch, the first thread may be the process's last. It looks this often.
const IDLE_SLEEP: Duration = Duration::from_secs(1);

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

    /// Notifies the event, unless that has happened.
    pub fn end(&self) {
        if !self.is_over() {
            futex::clear_and_wake_all(&self.word, ASLEEP);
        }
    }

    pub fn as_pair(&self) -> (&AtomicU32, u32) {
        (&self.word, self.expected)
    }

    fn is_same(&self, other: &Self) -> bool {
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
    /// Odd while the thread sleeps on one event alone, and so cannot hear `changed`. It becomes so under the entries' lock.
    lone_sleeps: AtomicU64,
    stop: AtomicBool,
}

/// Dropping it calls the wake-up off.
pub struct Watch {
    post: Arc<Post>,
    key: usize,
    origin: Origin,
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
        let (mut entry, mut threads) = (Some((sleep, waker)), self.threads.lock());
        let (post, key) = loop {
            if let Some(found) = threads.iter().find_map(|(post, _)| Some((post, post.enter(&mut entry)?))) {
                break (found.0.clone(), found.1);
            }
            let (post, is_first) = (Arc::new(Post::default()), threads.is_empty());
            threads.push((post.clone(), Background::spawn(c"pshm-watcher", move || post.attend(is_first))?));
        };
        drop(threads);
        post.changed.notify(Fenced::ByBoth);
        Ok(Watch { post, key, origin: self.origin })
    }
}

impl Post {
    /// Takes the entry, if there is room.
    fn enter(&self, entry: &mut Option<(Sleep, Waker)>) -> Option<usize> {
        let mut entries = self.entries.lock();
        (entries.len() < if futex::can_wait_on_many() { MOST_WORDS - 1 } else { 1 })
            .then(|| entries.insert(entry.take()))
    }

    fn attend(&self, is_first: bool) {
        loop {
            let (ticket, mut sleeps, mut due) = (self.changed.prepare_to_sleep(), Vec::new(), Vec::new());
            if self.stop.load(Relaxed) {
                return;
            }
            let (mut entries, is_lone) = (self.entries.lock(), !futex::can_wait_on_many());
            // After a refusal that came late, its tasks wake and get a thread each.
            let has_too_many = is_lone && entries.len() > 1;
            for (_, entry) in entries.iter_mut() {
                due.extend(entry.take_if(|(sleep, _)| has_too_many || sleep.is_over()));
                sleeps.extend(entry.as_ref().map(|(sleep, _)| sleep.clone()));
            }
            self.lone_sleeps.fetch_add((is_lone && !sleeps.is_empty()).into(), Relaxed);
            drop(entries);
            // A waker's panic has been reported by its hook, and must not strand the others.
            let wake = |(_, waker): (Sleep, Waker)| {
                _ = std::panic::catch_unwind(std::panic::AssertUnwindSafe(|| waker.wake()))
            };
            due.into_iter().for_each(wake);
            let orders = (self.changed.word(), ticket.value());
            match &sleeps[..] {
                [] => {
                    self.changed.sleep(ticket, is_first.then_some(IDLE_SLEEP));
                    if orders.0.load(Relaxed) == orders.1 {
                        background::exit_if_only_ours_are_left();
                    }
                }
                [only] if is_lone => {
                    futex::wait(&only.word, only.expected, None);
                    self.lone_sleeps.fetch_add(1, Relaxed);
                }
                _ => futex::wait_on_many(sleeps.iter().map(Sleep::as_pair).chain([orders]), None),
            }
        }
    }
}

impl Watch {
    /// Whether it has yet to wake this waker, at the end of this sleep.
    pub fn is_for(&self, sleep: &Sleep, waker: &Waker) -> bool {
        self.post.entries.lock()[self.key].as_ref().is_some_and(|own| own.0.is_same(sleep) && own.1.will_wake(waker))
    }
}

impl Drop for Watch {
    fn drop(&mut self) {
        // In a forked child, the thread may have left the lock held.
        if !self.origin.is_here() {
            return;
        }
        let (post, mut entries, mut tries) = (&*self.post, self.post.entries.lock(), 0);
        let (entry, lone_sleeps) = (entries.remove(self.key), post.lone_sleeps.load(Relaxed));
        drop(entries);
        // The thread keeps the event's memory for as long as it sleeps there.
        if let Some((sleep, _)) = entry {
            post.changed.notify(Fenced::ByBoth);
            // The word stays as it is, so a call just before the thread sleeps is lost and must be repeated.
            while lone_sleeps & 1 != 0 && post.lone_sleeps.load(Relaxed) == lone_sleeps {
                futex::wake_all(&sleep.word);
                wait_for_another(&mut tries);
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
