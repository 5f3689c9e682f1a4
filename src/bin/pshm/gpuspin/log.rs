//! What the task tells the thread that keeps its report and timeline.

use std::sync::Arc;
use std::sync::mpsc::SyncSender;
use std::time::{Duration, Instant};

pub struct Span {
    pub activity: Activity,
    pub job: u64,
    pub from: Instant,
    pub to: Instant,
}

pub enum Activity {
    Job {
        release: Instant,
        is_late: bool,
        is_over_budget: bool,
    },
    Cpu,
    TokenWait {
        last_holder_died: bool,
    },
    EngineWait,
    Migration,
    Kernel {
        measured: Duration,
    },
    /// The time on a GPU's token, lease or engine. Spans of one that is `locked` never overlap.
    Hold {
        gpu: Arc<str>,
        resource: Resource,
        locked: bool,
    },
}

#[derive(Clone, Copy)]
pub enum Resource {
    Token(usize),
    Lease,
    Engine(&'static str),
}

/// Where one job's spans go.
#[derive(Clone, Copy)]
pub struct Log<'a> {
    pub spans: &'a SyncSender<Span>,
    pub job: u64,
}

impl Log<'_> {
    pub fn span(self, activity: Activity, from: Instant, to: Instant) {
        // The reader goes only as the process ends.
        _ = self.spans.send(Span { activity, job: self.job, from, to });
    }

    /// Ends a span now, and returns that instant.
    pub fn since(self, activity: Activity, from: Instant) -> Instant {
        let now = Instant::now();
        self.span(activity, from, now);
        now
    }
}
