//! Counting polls, so that the progress thread can stand back while the program polls by itself.
//!
//! Two threads that poll the same rings take the locks from each other, and often the core. And while one sleeps on
//! the doorbell, each message costs its sender a system call. So the progress thread then sleeps on a timer instead.

use std::cell::Cell;
use std::sync::atomic::{AtomicU32, Ordering::Relaxed};
use std::time::{Duration, Instant};

use crossbeam_utils::CachePadded;

/// Threads count to this by themselves, so that they seldom take the shared line from each other.
const POLLS_PER_MARK: u32 = 16;
/// Polls that come this often find a message about as soon as a thread that had to be woken.
const TIME_PER_POLL: Duration = Duration::from_micros(10);
/// Standing back lasts twice as long each time in a row. After the program's last poll, a handler can be two rests late.
const SHORTEST_REST: Duration = Duration::from_micros(100);
const LONGEST_REST: Duration = Duration::from_millis(1);

thread_local! {
    static POLLS: Cell<u32> = const { Cell::new(0) };
    static IS_DEPUTY: Cell<bool> = const { Cell::new(false) };
}

/// How often the program's threads have polled one endpoint.
#[derive(Default)]
pub struct Attendance {
    marks: CachePadded<AtomicU32>,
}

impl Attendance {
    /// Counts a poll, and returns how many this thread has made.
    #[inline(always)]
    pub fn count_poll(&self) -> u32 {
        let polls = POLLS.replace(POLLS.get().wrapping_add(1));
        if polls.is_multiple_of(POLLS_PER_MARK) && !IS_DEPUTY.get() {
            self.marks.store(self.marks.load(Relaxed).wrapping_add(1), Relaxed);
        }
        polls
    }
}

/// A thread that polls only while the program does not.
pub struct Deputy<'a> {
    attendance: &'a Attendance,
    /// The count of marks at the last look that found new ones, and the time of that look.
    seen: (u32, Instant),
}

impl<'a> Deputy<'a> {
    /// From now on, the calling thread's polls do not count.
    pub fn new(attendance: &'a Attendance) -> Self {
        IS_DEPUTY.set(true);
        Self { attendance, seen: (attendance.marks.load(Relaxed), Instant::now()) }
    }

    /// Whether the program has polled often since the last look.
    pub fn is_relieved(&mut self) -> bool {
        let marks = self.attendance.marks.load(Relaxed);
        if marks == self.seen.0 {
            return false;
        }
        let (before, since) = std::mem::replace(&mut self.seen, (marks, Instant::now()));
        // The first mark may stand for a single poll.
        TIME_PER_POLL * POLLS_PER_MARK * (marks.wrapping_sub(before) - 1) > self.seen.1 - since
    }

    /// Sleeps for as long as the program polls often, or until `is_over`.
    pub fn stand_back(&mut self, is_over: impl Fn() -> bool) {
        let mut rest = SHORTEST_REST;
        while !is_over() {
            std::thread::sleep(rest);
            if !self.is_relieved() {
                return;
            }
            rest = (2 * rest).min(LONGEST_REST);
        }
    }
}
