//! Waiting for any of many channels and jobs, directly or through a descriptor.

use std::cell::Cell;
use std::fmt;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, RawFd};
use std::sync::Arc;
use std::task::{Wake, Waker};

use super::watchers::{Sleep, Watch, Watchers};
use crate::os::eventfd::Flag;
use crate::os::fork::Origin;
use crate::os::futex::{self, MOST_WORDS};
use crate::os::mutex::Mutex;
use crate::sync::backoff::Backoff;
use crate::sync::event::{Event, Fenced};
use crate::{Deadline, Error, Result};

/// About how long a look at one source takes.
const LOOK_NANOS: u32 = 15;

/// What [`wait_any`] and a [`Notifier`] can wait for: an end of a channel, a call, or an [`Endpoint`](crate::Endpoint).
///
/// Each says when it is ready. An endpoint is when its [`Events`](crate::Events) would be readable.
#[allow(private_bounds, reason = "it is sealed")]
pub trait Source: Watched {}

pub(crate) trait Watched {
    /// It may say so only once, so a caller must pass a yes on.
    fn is_ready(&self) -> Result<bool>;
    /// For a source that has just been looked at. The caller must look once more after this, and only then sleep.
    fn prepare_to_sleep(&self) -> Sleep;
}

/// Goes round from the one after the last that it found on this thread, so that a busy source starves no other. If that
/// was in another list, it starts anywhere.
fn find_ready(sources: &[&dyn Source]) -> Result<Option<usize>> {
    // The last list's sum, the index after its find, and a random number.
    thread_local!(static LAST: Cell<(usize, usize, u64)> = const { Cell::new((0, 0, 0)) });
    let sum = sources.iter().map(|&source| std::ptr::from_ref(source).addr()).fold(0, usize::wrapping_add);
    let (last_sum, next, random) = LAST.get();
    let first = if sum == last_sum {
        next.min(sources.len())
    } else {
        (((random >> 32) * sources.len() as u64) >> 32) as usize
    };
    for index in (first..sources.len()).chain(0..first) {
        if sources[index].is_ready()? {
            // Knuth's generator.
            LAST.set((sum, index + 1, random.wrapping_mul(6364136223846793005).wrapping_add(1442695040888963407)));
            return Ok(Some(index));
        }
    }
    Ok(None)
}

/// Waits until one of the sources is ready, and returns its index. Use it with [`Deadline::NOW`] then, since it may have
/// nothing after all. Sources that stay ready take turns.
///
/// ```
/// # let name = format!("orders-{}", std::process::id());
/// use pshm::{Channel, Deadline, Endpoint, channel};
///
/// let (orders, endpoint) = (Channel::named(name), Endpoint::join()?);
/// let worker = orders.worker::<u64>()?;
/// orders.producer::<u64>()?.send(&7).wait()?;
/// assert_eq!(channel::wait_any(&[&endpoint, &worker])?, 1);
/// assert_eq!(*worker.recv().wait_by(Deadline::NOW)?, 7);
/// # Ok::<(), pshm::Error>(())
/// ```
pub fn wait_any(sources: &[&dyn Source]) -> Result<usize> {
    wait_any_by(sources, Deadline::NEVER)
}

/// As [`wait_any`], with a deadline.
pub fn wait_any_by(sources: &[&dyn Source], deadline: impl Into<Deadline>) -> Result<usize> {
    let (mut deadline, mut backoff, mut watchers) = (deadline.into(), Backoff::default(), None);
    if sources.is_empty() {
        return Err(Error::Misuse("wait_any was given no sources; give at least one"));
    }
    loop {
        match find_ready(sources)? {
            Some(index) => return Ok(index),
            None if deadline.is_now() => return Err(Error::WouldBlock),
            None if backoff.may_spin() => backoff.count_spin(LOOK_NANOS * sources.len().min(1000) as u32),
            None if deadline.has_passed() => {
                return Err(Error::timed_out(format_args!("wait_any waited for any of {} sources", sources.len())));
            }
            None if sources.len() <= MOST_WORDS && backoff.try_yield(0) => {}
            None => {
                let sleeps = Vec::from_iter(sources.iter().map(|source| source.prepare_to_sleep()));
                if let Some(index) = find_ready(sources)? {
                    return Ok(index);
                }
                if sleeps.len() <= MOST_WORDS && futex::can_wait_on_many() {
                    futex::wait_on_many(sleeps.iter().map(Sleep::as_pair), deadline.remaining());
                } else {
                    sleep_through(watchers.get_or_insert_with(Watchers::of_this_process), sleeps, &mut deadline)?;
                }
            }
        }
    }
}

/// For more events than one system call takes.
fn sleep_through(watchers: &Watchers, sleeps: Vec<Sleep>, deadline: &mut Deadline) -> Result<()> {
    #[derive(Default)]
    struct Alarm(Event);
    impl Wake for Alarm {
        fn wake(self: Arc<Self>) {
            self.0.notify(Fenced::ByBoth);
        }
    }
    let alarm = Arc::new(Alarm::default());
    let ticket = alarm.0.prepare_to_sleep();
    let _watches =
        sleeps.into_iter().map(|sleep| watchers.watch(sleep, alarm.clone().into())).collect::<Result<Vec<_>>>()?;
    alarm.0.sleep(ticket, deadline.remaining());
    Ok(())
}

/// One descriptor for `epoll`, `poll` or an async runtime, which stands for any number of [sources](Source).
///
/// Call [`watch`](Self::watch) at first, and each time that it is readable, until that gives `None`.
pub struct Notifier {
    alarm: Arc<Alarm>,
    waker: Waker,
    watches: Mutex<Vec<Watch>>,
    watchers: Arc<Watchers>,
    origin: Origin,
}

struct Alarm(Flag);

impl Wake for Alarm {
    fn wake(self: Arc<Self>) {
        self.0.raise();
    }
}

impl Notifier {
    /// One that watches nothing yet.
    pub fn new() -> Result<Self> {
        let (alarm, watchers) = (Arc::new(Alarm(Flag::new()?)), Watchers::of_this_process());
        Ok(Self { waker: alarm.clone().into(), alarm, watches: Mutex::default(), watchers, origin: Origin::here() })
    }

    /// Returns the index of a source that is ready, and makes the descriptor readable anew. If none is, the descriptor is
    /// quiet until one of these may be. Do not read it yourself.
    pub fn watch(&self, sources: &[&dyn Source]) -> Result<Option<usize>> {
        self.origin.check()?;
        let mut watches = self.watches.lock();
        let found =
            find_ready(sources).and_then(|found| found.map_or_else(|| self.arm(&mut watches, sources), |_| Ok(found)));
        if found != Ok(None) {
            self.alarm.0.raise();
        }
        found
    }

    fn arm(&self, watches: &mut Vec<Watch>, sources: &[&dyn Source]) -> Result<Option<usize>> {
        // A watch that has fired by now is replaced below.
        self.alarm.0.lower()?;
        let sleeps = Vec::from_iter(sources.iter().map(|source| source.prepare_to_sleep()));
        if let Some(index) = find_ready(sources)? {
            return Ok(Some(index));
        }
        watches.truncate(sleeps.len());
        for (index, sleep) in sleeps.into_iter().enumerate() {
            match watches.get_mut(index) {
                Some(watch) if watch.is_for(&sleep, &self.waker) => {}
                Some(watch) => *watch = self.watchers.watch(sleep, self.waker.clone())?,
                None => watches.push(self.watchers.watch(sleep, self.waker.clone())?),
            }
        }
        Ok(None)
    }
}

impl AsFd for Notifier {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.alarm.0.as_fd()
    }
}

impl AsRawFd for Notifier {
    fn as_raw_fd(&self) -> RawFd {
        self.as_fd().as_raw_fd()
    }
}

impl fmt::Debug for Notifier {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.debug_struct("Notifier").field("descriptor", &self.as_raw_fd()).finish_non_exhaustive()
    }
}
