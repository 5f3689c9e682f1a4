//! A task's figures, as text or JSON.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::{Duration, Instant};
use std::{mem, process};

use serde_json::{Value, json};

use super::clock::{in_milliseconds, to_nanos};
use super::log::{Activity, Resource, Span};

#[derive(Default)]
pub struct Report {
    first_release: Option<Instant>,
    response: Tally,
    token_wait: Tally,
    engine_wait: Tally,
    kernel: Tally,
    /// The sum for the job in progress.
    job_engine_wait: Duration,
    missed_deadlines: u64,
    budget_overruns: u64,
    migrations: u64,
    dead_holders: u64,
    grants: BTreeMap<Arc<str>, u64>,
}

/// What is known only at the end.
pub struct Ending<'a> {
    pub name: &'a str,
    pub is_simulated: bool,
    pub signal: Option<&'static str>,
    /// Nothing, unless the task came to its last check of the data.
    pub verified_bytes: Option<u64>,
    pub jobs_due: u64,
}

impl Report {
    pub fn add(&mut self, span: &Span) {
        let length = span.to - span.from;
        match &span.activity {
            &Activity::Job { release, is_late, is_over_budget } => {
                self.first_release.get_or_insert(release);
                self.response.add(span.to - release);
                self.engine_wait.add(mem::take(&mut self.job_engine_wait));
                self.missed_deadlines += u64::from(is_late);
                self.budget_overruns += u64::from(is_over_budget);
            }
            &Activity::TokenWait { last_holder_died } => {
                self.token_wait.add(length);
                self.dead_holders += u64::from(last_holder_died);
            }
            Activity::EngineWait => self.job_engine_wait += length,
            Activity::Migration => self.migrations += 1,
            &Activity::Kernel { measured } => self.kernel.add(measured),
            Activity::Cpu | Activity::Hold { resource: Resource::Engine(_), .. } => {}
            Activity::Hold { gpu, .. } => *self.grants.entry(gpu.clone()).or_default() += 1,
        }
    }

    pub fn json(&self, ending: &Ending) -> String {
        let grants: serde_json::Map<_, _> = self.grants.iter().map(|(gpu, &n)| (gpu.to_string(), n.into())).collect();
        let report = json!({
            "pid": process::id(),
            "simulated": ending.is_simulated,
            "signal": ending.signal,
            "first_release_ns": self.first_release.map(to_nanos),
            "jobs": self.response.count,
            "jobs_due": ending.jobs_due,
            "missed_deadlines": self.missed_deadlines,
            "budget_overruns": self.budget_overruns,
            "response_ms": self.response.json(),
            "token_wait_ms": self.token_wait.json(),
            "engine_wait_ms": self.engine_wait.json(),
            "kernel_ms": self.kernel.json(),
            "migrations": self.migrations,
            "dead_holders": self.dead_holders,
            "grants": grants,
            "verified_bytes": ending.verified_bytes,
        });
        report.to_string()
    }

    pub fn text(&self, ending: &Ending) -> String {
        let mut rows = vec![
            ("jobs", format!("{} of {}", self.response.count, ending.jobs_due)),
            ("missed deadlines", self.missed_deadlines.to_string()),
            ("budget overruns", self.budget_overruns.to_string()),
            ("response", self.response.text()),
        ];
        if !self.grants.is_empty() {
            let grants: Vec<_> = self.grants.iter().map(|(gpu, count)| format!("{count} on {gpu}")).collect();
            rows.extend([
                ("token wait", self.token_wait.text()),
                ("engine wait", self.engine_wait.text()),
                ("kernel", self.kernel.text()),
                ("grants", grants.join(", ")),
                ("migrations", self.migrations.to_string()),
                ("dead holders", self.dead_holders.to_string()),
                ("verified bytes", ending.verified_bytes.map_or("-".into(), |bytes| bytes.to_string())),
            ]);
        }
        let heading = ending.signal.map_or(ending.name.into(), |signal| format!("{}, ended by {signal}", ending.name));
        rows.into_iter().fold(heading, |text, (label, value)| format!("{text}\n  {label:18}{value}"))
    }
}

#[derive(Default)]
struct Tally {
    count: u64,
    sum: Duration,
    least: Option<Duration>,
    most: Duration,
}

impl Tally {
    fn add(&mut self, time: Duration) {
        self.count += 1;
        self.sum += time;
        self.least = Some(self.least.map_or(time, |least| least.min(time)));
        self.most = self.most.max(time);
    }

    fn summary(&self) -> Option<[f64; 3]> {
        Some([self.least?, self.sum.div_f64(self.count as f64), self.most].map(in_milliseconds))
    }

    fn json(&self) -> Value {
        self.summary().map(|[min, mean, max]| json!({ "min": min, "mean": mean, "max": max })).into()
    }

    fn text(&self) -> String {
        self.summary().map_or("-".into(), |[min, mean, max]| format!("min {min:.3}, mean {mean:.3}, max {max:.3} ms"))
    }
}
