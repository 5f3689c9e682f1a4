//! A Chrome trace to which many tasks add.
//!
//! The file is `HEAD`, a line for each event, and `TAIL`. A writer locks it and writes over whatever follows the last
//! whole line. So it is valid JSON between writes, and the next write repairs one that a kill cut short.

use std::collections::HashSet;
use std::fs::File;
use std::hash::{DefaultHasher, Hash, Hasher};
use std::io::{self, Read};
use std::os::unix::fs::FileExt;
use std::path::Path;
use std::process;

use nix::errno::Errno;
use nix::fcntl::{Flock, FlockArg};
use serde_json::{Value, json};

use super::clock::{in_milliseconds, to_nanos};
use super::log::{Activity, Resource, Span};

const HEAD: &str = "{\"otherData\":{\"writer\":\"pshm gpuspin\"},\"traceEvents\":[\n";
/// An event of its own, so that every other can end with a comma.
const TAIL: &str = r#"{"ph":"M","name":"process_sort_index","pid":0,"args":{"sort_index":0}}]}"#;
const LONGEST_LINE: u64 = 4096;

pub struct Timeline {
    file: File,
    task: String,
    named_tracks: HashSet<u32>,
    unwritten: String,
}

impl Timeline {
    pub fn open(path: &Path, task: &str) -> io::Result<Self> {
        let file = File::options().read(true).write(true).create(true).truncate(false).open(path)?;
        if !file.metadata()?.is_file() {
            return Err(io::Error::other("that is not a plain file; name one"));
        }
        let mut head = Vec::new();
        (&file).take(HEAD.len() as u64).read_to_end(&mut head)?;
        if !HEAD.as_bytes().starts_with(&head) {
            return Err(io::Error::other("the file holds something else than a timeline; remove it, or name another"));
        }
        let mut timeline = Self { file, task: task.into(), named_tracks: HashSet::new(), unwritten: String::new() };
        timeline.name_track((process::id(), task), (process::id(), "jobs"));
        Ok(timeline)
    }

    pub fn add(&mut self, span: &Span) {
        let mut args = json!({ "task": process::id(), "job": span.job });
        let (mut pid, mut tid) = (process::id(), process::id());
        let (category, name) = match &span.activity {
            &Activity::Job { release, is_late, .. } => {
                args["release_ns"] = to_nanos(release).into();
                args["response_ms"] = in_milliseconds(span.to - release).into();
                ("job", if is_late { "late job" } else { "job" }.into())
            }
            Activity::Cpu => ("work", "cpu".into()),
            Activity::Kernel { .. } => ("work", "kernel".into()),
            Activity::Migration => ("work", "migration".into()),
            Activity::TokenWait { .. } => ("wait", "wait for a token".into()),
            Activity::EngineWait => ("wait", "wait for an engine".into()),
            Activity::Hold { gpu, resource, locked } => {
                let resource = match resource {
                    Resource::Token(index) => format!("token {index}"),
                    Resource::Lease => "lease".into(),
                    Resource::Engine(name) => name.to_string(),
                };
                // Perfetto cannot draw spans that overlap on one track.
                let track = if *locked { resource.clone() } else { format!("{resource}, {}", self.task) };
                (pid, tid) = (made_up_id(gpu), made_up_id((gpu, &track)));
                self.name_track((pid, gpu), (tid, &track));
                (args["gpu"], args["resource"]) = (gpu.as_ref().into(), resource.into());
                (if *locked { "hold" } else { "use" }, self.task.clone())
            }
        };
        let [ts, dur] = [to_nanos(span.from), (span.to - span.from).as_nanos() as u64].map(|nanos| nanos as f64 / 1e3);
        self.push(json!({
            "ph": "X", "cat": category, "name": name, "pid": pid, "tid": tid, "ts": ts, "dur": dur, "args": args,
        }));
    }

    /// Returns false if another task is writing. It does not wait, since that task may be stopped.
    pub fn try_write(&mut self) -> io::Result<bool> {
        if self.unwritten.is_empty() {
            return Ok(true);
        }
        let file = match Flock::lock(self.file.try_clone()?, FlockArg::LockExclusiveNonblock) {
            Err((_, Errno::EWOULDBLOCK)) => return Ok(false),
            locked => locked.map_err(|(_, errno)| errno)?,
        };
        let end = end_of_last_line(&file)?;
        let text = [if end == 0 { HEAD } else { "" }, &self.unwritten, TAIL].concat();
        file.write_all_at(text.as_bytes(), end)?;
        file.set_len(end + text.len() as u64)?;
        self.unwritten.clear();
        Ok(true)
    }

    fn name_track(&mut self, (pid, group): (u32, &str), (tid, track): (u32, &str)) {
        if self.named_tracks.insert(tid) {
            for (kind, name) in [("process_name", group), ("thread_name", track)] {
                self.push(json!({ "ph": "M", "name": kind, "pid": pid, "tid": tid, "args": { "name": name } }));
            }
        }
    }

    fn push(&mut self, event: Value) {
        self.unwritten += &format!("{event},\n");
    }
}

fn end_of_last_line(file: &File) -> io::Result<u64> {
    let len = file.metadata()?.len();
    let start = len.saturating_sub(LONGEST_LINE);
    let mut bytes = vec![0; (len - start) as usize];
    file.read_exact_at(&mut bytes, start)?;
    Ok(start + bytes.iter().rposition(|&byte| byte == b'\n').map_or(0, |newline| newline as u64 + 1))
}

/// The same in every task, and above every real process id.
fn made_up_id(key: impl Hash) -> u32 {
    let mut hasher = DefaultHasher::new();
    key.hash(&mut hasher);
    1 << 30 | (hasher.finish() >> 34) as u32
}
