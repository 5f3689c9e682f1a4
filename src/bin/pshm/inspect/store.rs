//! The report on a store.

use indicatif::HumanBytes;
use pshm::command::inspect::{GpuRequest, HeldLock, Holder, Object, Sighting, Store, Trouble, User};
use pshm::store::Kind;
use serde_json::{Value, json};

use super::{Report, channel};
use crate::output::harmless;
use crate::words::{command, count, list, or_dash, paragraphs, shown, state, table, title};

pub fn report(sighting: &Sighting) -> Result<Report, Trouble> {
    let store = Store::read(sighting)?;
    let (blocks, objects): (Vec<_>, Vec<_>) = store.objects()?.into_iter().partition(|it| it.kind == Kind::Block);
    let block_bytes = blocks.iter().fold(0, |sum: usize, block| sum.saturating_add(block.bytes));
    let users = || store.users.iter().enumerate().map(|(index, user)| (user, awaited(&store, index, &objects)));

    let (name, size) = (title(&sighting.name), HumanBytes(store.size as u64));
    let mut head = format!("store {name}: {size}, {}", count(objects.len(), "object"));
    if !blocks.is_empty() {
        head += &format!(", {} of {}", count(blocks.len(), "unnamed block"), HumanBytes(block_bytes as u64));
    }
    head += if store.is_temporary { ", temporary\n" } else { "\n" };
    if let Some(holder) = store.directory_holder {
        head += &format!("its directory is locked by {}\n", who(holder));
    }
    let (mut rows, mut described, mut channels, mut troubles) = (Vec::new(), Vec::new(), Vec::new(), Vec::new());
    for object in &objects {
        let (mut row, mut json) = (object_row(&store, object), object_object(&store, object));
        match store.channel(sighting, object) {
            None => {}
            Some(Ok(found)) => {
                let report = channel::report(&found, &object.name, None);
                // Its entry's type and length say nothing of its samples.
                row[2..4].fill("-".into());
                (row[5], json["channel"]) = (channel::summary(&found).0, report.json);
                channels.push(Some(report.text));
            }
            Some(Err(trouble)) => {
                (row[5], json["channel"]) = (trouble.to_string(), json!({ "error": trouble.to_string() }));
                troubles.push(format!("channel {}: {trouble}", title(&object.name)));
            }
        }
        rows.push(row);
        described.push(json);
    }
    let tables = [
        Some(head),
        table(["PID", "COMMAND", "STATE", "WAITS FOR"], users().map(user_row)),
        table(["OBJECT", "KIND", "TYPE", "LENGTH", "BYTES", "STATE"], rows),
    ];
    let text = paragraphs(tables.into_iter().chain(channels));

    let json = json!({
        "size": store.size,
        "temporary": store.is_temporary,
        "directory_holder": store.directory_holder.map(holder_object),
        "blocks": blocks.len(),
        "block_bytes": block_bytes,
        "users": Value::from_iter(users().map(user_object)),
        "objects": described,
    });
    Ok(Report { text, json, troubles })
}

enum Awaited<'a> {
    Object(&'a Object),
    Creation,
    Directory,
    Destroyed,
    Unnamed,
}

fn awaited<'a>(store: &Store, index: usize, objects: &'a [Object]) -> Option<Awaited<'a>> {
    let user = &store.users[index];
    user.is_asleep().then(|| match objects.iter().find(|object| object.waiters.contains(&index)) {
        Some(object) => Awaited::Object(object),
        None if user.awaits_creation() => Awaited::Creation,
        None if user.awaits_directory() => Awaited::Directory,
        None if store.awaits_destroyed(user) => Awaited::Destroyed,
        None => Awaited::Unnamed,
    })
}

fn user_row((user, awaited): (&User, Option<Awaited>)) -> [String; 4] {
    let awaited = match awaited {
        None => String::new(),
        Some(Awaited::Object(object)) => format!("{} {}", kind(object), title(&object.name)),
        Some(Awaited::Creation) => "an object to be constructed".into(),
        Some(Awaited::Directory) => "the directory's lock".into(),
        Some(Awaited::Destroyed) => "an object that has been destroyed".into(),
        Some(Awaited::Unnamed) => "a lock in unnamed memory".into(),
    };
    [user.process.pid.to_string(), or_dash(command(&user.process)), state(user.state).into(), awaited]
}

fn user_object((user, awaited): (&User, Option<Awaited>)) -> Value {
    let wait = awaited.map(|awaited| match awaited {
        Awaited::Object(object) => json!({ "for": "object", "name": shown(&object.name) }),
        Awaited::Creation => json!({ "for": "construction" }),
        Awaited::Directory => json!({ "for": "directory" }),
        Awaited::Destroyed => json!({ "for": "destroyed" }),
        Awaited::Unnamed => json!({ "for": "unnamed" }),
    });
    let waits = Value::from_iter(wait);
    json!({ "pid": user.process.pid, "command": command(&user.process), "state": state(user.state), "waits": waits })
}

fn kind(object: &Object) -> String {
    format!("{:?}", object.kind).to_lowercase()
}

fn who(holder: Holder) -> String {
    match holder {
        Holder { pid: Some(pid), is_alive: true } => pid.to_string(),
        Holder { pid: Some(pid), is_alive: false } => format!("{pid} (dead)"),
        Holder { pid: None, .. } => "a process that has gone".into(),
    }
}

fn holder_object(holder: Holder) -> Value {
    json!({ "pid": holder.pid, "alive": holder.is_alive })
}

fn pids(store: &Store, users: &[usize]) -> Vec<u32> {
    users.iter().map(|&index| store.users[index].process.pid).collect()
}

fn object_row(store: &Store, object: &Object) -> [String; 6] {
    let (contents, mut notes) = (&object.contents, Vec::new());
    notes.extend(object.builder.map(|builder| format!("being constructed by {}", who(builder))));
    let filling = match object.kind {
        Kind::Barrier => "arrived",
        Kind::Semaphore => "free",
        _ => "queued",
    };
    notes.extend(contents.fill.map(|fill| format!("{fill} {filling}")));
    for lock in &contents.locks {
        let which = if object.kind == Kind::Mutexes { format!("[{}] ", lock.index) } else { String::new() };
        notes.extend(lock.holder.map(|holder| format!("{which}held by {}", who(holder))));
        notes.extend(lock.needs_repair.then(|| format!("{which}needs repair")));
    }
    if object.kind == Kind::Partition {
        notes.push(format!("GPUs {}", harmless(&list(&contents.gpus))));
    }
    for GpuRequest { owner, label, gpu } in &contents.requests {
        let has = gpu.as_ref().map_or("waits".into(), |gpu| format!("has GPU {}", harmless(gpu)));
        notes.push(format!("{} \"{}\" {has}", who(*owner), harmless(label)));
    }
    if !object.waiters.is_empty() {
        notes.push(format!("awaited by {}", list(pids(store, &object.waiters))));
    }
    let type_name = or_dash(Some(shown(&object.type_name)).filter(|name| name != "()"));
    [title(&object.name), kind(object), type_name, object.len.to_string(), object.bytes.to_string(), notes.join("; ")]
}

fn object_object(store: &Store, object: &Object) -> Value {
    let lock = |lock: &HeldLock| {
        json!({
            "index": lock.index,
            "holder": lock.holder.map(holder_object),
            "needs_repair": lock.needs_repair,
            "waiters": pids(store, &lock.waiters),
        })
    };
    let request = |GpuRequest { owner, label, gpu }: &GpuRequest| {
        json!({
            "owner": holder_object(*owner),
            "label": harmless(label),
            "gpu": gpu.as_deref().map(harmless),
        })
    };
    json!({
        "name": shown(&object.name),
        "kind": kind(object),
        "type": shown(&object.type_name),
        "length": object.len,
        "bytes": object.bytes,
        "builder": object.builder.map(holder_object),
        "handles": object.handles,
        "waiters": pids(store, &object.waiters),
        "fill": object.contents.fill,
        "locks": Value::from_iter(object.contents.locks.iter().map(lock)),
        "gpus": Value::from_iter(object.contents.gpus.iter().map(|gpu| harmless(gpu))),
        "requests": Value::from_iter(object.contents.requests.iter().map(request)),
    })
}
