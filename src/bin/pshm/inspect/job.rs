//! The report on a job.

use indicatif::HumanBytes;
use pshm::command::inspect::{Job, Pool, Queue, QueueKind, Rank, Reason, Sighting, Trouble, Waiting, list_ranks};
use serde_json::{Value, json};

use super::Report;
use crate::words::{command, count, or_dash, paragraphs, state, table, title};

/// One rank's messages of all kinds.
#[derive(Clone, Default)]
struct Traffic {
    sent: u64,
    received: u64,
    unread: u64,
}

pub fn report(sighting: &Sighting) -> Result<Report, Trouble> {
    let job = Job::read(sighting)?;
    let (size, queues) = (job.ranks.len(), job.queues()?);
    let pools = (0..size).map(|rank| job.pool(rank)).collect::<pshm::Result<Vec<_>>>()?;
    let traffic = traffic(size, &queues);
    let ranks = || (0..size).map(|rank| (rank, &job.ranks[rank], &traffic[rank], &pools[rank]));

    let (name, memory) = (title(&sighting.name), HumanBytes(sighting.memory));
    let mut head = format!("job {name}: {}, {memory}, queue depth {}\n", count(size, "rank"), job.queue_depth);
    if let Some(open) = &job.collective {
        let (missing, verb) = (list_ranks(&open.missing), if open.missing.len() == 1 { "has" } else { "have" });
        head += &format!("{missing} {verb} not reached collective {}, {}\n", open.number, open.call);
    }
    let headings = ["RANK", "PID", "COMMAND", "STATE", "SENT", "RECEIVED", "UNREAD", "PAGES", "WAITS FOR"];
    let filled = queues.iter().filter(|queue| queue.sent > queue.received).map(queue_row);
    let text = paragraphs([
        Some(head),
        table(headings, ranks().map(rank_row)),
        table(["FROM", "TO", "QUEUE", "UNREAD", "SENT", "PUSHED BACK"], filled),
    ]);

    let collective = job
        .collective
        .as_ref()
        .map(|open| json!({ "number": open.number, "call": open.call, "missing": open.missing }));
    let json = json!({
        "size": size,
        "queue_depth": job.queue_depth,
        "page_size": job.page_size,
        "collective": collective,
        "ranks": Value::from_iter(ranks().map(rank_object)),
        "queues": Value::from_iter(queues.iter().map(queue_object)),
    });
    Ok(Report { text, json, troubles: Vec::new() })
}

fn traffic(size: usize, queues: &[Queue]) -> Vec<Traffic> {
    let mut all = vec![Traffic::default(); size];
    for &Queue { from, to, sent, received, .. } in queues {
        all[from].sent = all[from].sent.saturating_add(sent);
        all[to].received = all[to].received.saturating_add(received);
        all[to].unread = all[to].unread.saturating_add(sent - received);
    }
    all
}

fn rank_row((number, rank, traffic, pool): (usize, &Rank, &Traffic, &Pool)) -> [String; 9] {
    [
        number.to_string(),
        or_dash(rank.process.as_ref().map(|process| process.pid)),
        or_dash(rank.process.as_ref().and_then(command)),
        state(rank.state).into(),
        traffic.sent.to_string(),
        traffic.received.to_string(),
        traffic.unread.to_string(),
        format!("{}/{}", pool.pages_in_use, pool.pages),
        Vec::from_iter(rank.waits.iter().map(wait_in_words)).join("; "),
    ]
}

fn rank_object((number, rank, traffic, pool): (usize, &Rank, &Traffic, &Pool)) -> Value {
    let wait = |wait: &Waiting| json!({ "for": names(wait).0, "ranks": wait.ranks, "more_ranks": wait.more });
    json!({
        "rank": number,
        "pid": rank.process.as_ref().map(|process| process.pid),
        "command": rank.process.as_ref().and_then(command),
        "state": state(rank.state),
        "waits": Value::from_iter(rank.waits.iter().map(wait)),
        "collectives": rank.collectives,
        "sent": traffic.sent,
        "received": traffic.received,
        "unread": traffic.unread,
        "pages_in_use": pool.pages_in_use,
        "pages": pool.pages,
    })
}

/// Its name in JSON, and the words before and after its ranks.
fn names(wait: &Waiting) -> (&'static str, &'static str, &'static str) {
    match wait.reason {
        None => ("join", "", " to join"),
        Some(Reason::Message) => ("message", "a message from ", ""),
        Some(Reason::Condition) => ("condition", "a condition that depends on ", ""),
        Some(Reason::Room) => ("room", "room to send to ", ""),
        Some(Reason::Receiver) => ("receiver", "", " to receive a long message"),
        Some(Reason::Flush) => ("flush", "a flush to ", ""),
        Some(Reason::Collective) => ("collective", "", " in a collective"),
    }
}

fn wait_in_words(wait: &Waiting) -> String {
    let (_, before, after) = names(wait);
    match (&wait.ranks[..], wait.more) {
        ([], _) => format!("{before}any rank{after}"),
        (ranks, 0) => format!("{before}{}{after}", list_ranks(ranks)),
        (ranks, more) => format!("{before}{} and {more} more{after}", list_ranks(ranks)),
    }
}

fn kind(queue: &Queue) -> &'static str {
    match queue.kind {
        QueueKind::Plain => "plain",
        QueueKind::Request => "request",
        QueueKind::Reply => "reply",
    }
}

fn queue_row(queue: &Queue) -> [String; 6] {
    let [unread, sent, pushed_back] =
        [queue.sent - queue.received, queue.sent, queue.pushed_back].map(|n| n.to_string());
    [queue.from.to_string(), queue.to.to_string(), kind(queue).into(), unread, sent, pushed_back]
}

fn queue_object(queue: &Queue) -> Value {
    json!({
        "from": queue.from,
        "to": queue.to,
        "kind": kind(queue),
        "sent": queue.sent,
        "unread": queue.sent - queue.received,
        "pushed_back": queue.pushed_back,
    })
}
