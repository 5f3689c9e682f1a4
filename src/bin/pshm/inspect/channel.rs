//! The report on a channel.

use std::collections::BTreeMap;

use indicatif::HumanBytes;
use pshm::command::inspect::{Channel, ChannelKind, Member, Role, State, Want};
use serde_json::{Value, json};

use super::Report;
use crate::words::{command, count, list, or_dash, paragraphs, shown, state, table, title};

/// `memory` is what its file has allocated, if it has one to itself.
pub fn report(channel: &Channel, name: &[u8], memory: Option<u64>) -> Report {
    let settings = &channel.settings;
    let shapes = &settings.shapes[..settings.kind.pools()];
    let types = Vec::from_iter(shapes.iter().map(|shape| match shape.is_slice {
        true => format!("[{}]", shown(&shape.name)),
        false => shown(&shape.name),
    }));
    let kind = match &types[..] {
        [calls, answers] => format!("service from {calls} to {answers}"),
        _ => format!("{} of {}", settings.kind.name(), types[0]),
    };
    let memory = memory.map(|memory| format!(", {}", HumanBytes(memory))).unwrap_or_default();
    let head = format!("channel {}: {kind}{memory}\n{}\n{}\n", title(name), limits(channel), traffic(channel));
    let headings = ["PID", "COMMAND", "ROLE", "STATE", "BACKLOG", "LOST", "HELD", "BORROWED", "WAITS FOR"];
    let rows = channel.members.iter().map(|member| member_row(channel, member));
    let text = paragraphs([Some(head + &hold_ups(channel)), table(headings, rows)]);

    let types = shapes.iter().map(
        |shape| json!({ "name": shown(&shape.name), "size": shape.size, "align": shape.align, "slice": shape.is_slice }),
    );
    let json = json!({
        "channel_kind": kind_key(channel),
        "types": Value::from_iter(types),
        "size": settings.memory,
        "capacity": settings.capacity,
        "align": settings.align,
        "history": settings.history,
        "drop_oldest": settings.drops,
        "retries": settings.retries,
        "group": settings.group,
        "gpu": settings.gpu.as_ref().map(|name| shown(name.as_bytes())),
        "largest": channel.largest,
        "published": channel.published,
        "backlog": channel.backlog,
        "lost": lost(channel),
        "live_bytes": channel.live_bytes,
        "members": Value::from_iter(channel.members.iter().map(|member| member_object(channel, member))),
    });
    Report { text, json, troubles: Vec::new() }
}

/// For a row of a table.
pub fn summary(channel: &Channel) -> (String, Value) {
    let living = || channel.members.iter().filter(|member| member.state.is_alive());
    let [senders, receivers] =
        roles(channel).map(|role| count(living().filter(|member| member.role == role).count(), role_name(role)));
    let text = format!("{}, {senders}, {receivers}, backlog {}", channel.settings.kind.name(), channel.backlog);
    let json = json!({
        "channel_kind": kind_key(channel),
        "size": channel.settings.memory,
        "alive": living().count(),
        "backlog": channel.backlog,
    });
    (text, json)
}

fn kind_key(channel: &Channel) -> String {
    channel.settings.kind.name().replace(' ', "_")
}

fn limits(channel: &Channel) -> String {
    let settings = &channel.settings;
    let mut parts = vec![format!("capacity {}", settings.capacity)];
    parts.push(format!("memory {}, align {}", HumanBytes(settings.memory as u64), settings.align));
    parts.extend((settings.history != 0).then(|| format!("history {}", settings.history)));
    parts.extend(settings.drops.then(|| "drops the oldest".into()));
    parts.extend((settings.kind == ChannelKind::WorkQueue).then(|| format!("retries {}", settings.retries)));
    parts.extend(settings.group.map(|group| format!("group {group}")));
    parts.extend(settings.gpu.as_ref().map(|name| format!("on GPU {}", shown(name.as_bytes()))));
    list(parts)
}

fn traffic(channel: &Channel) -> String {
    let lost = match channel.settings.kind {
        ChannelKind::Topic if channel.settings.drops => format!(", {} lost", lost(channel)),
        ChannelKind::WorkQueue => format!(", {} given up", lost(channel)),
        _ => String::new(),
    };
    let live = HumanBytes(channel.live_bytes);
    format!("{} published, backlog {}{lost}, {live} live", channel.published, channel.backlog)
}

fn lost(channel: &Channel) -> u64 {
    channel.members.iter().filter_map(|member| member.lost).fold(channel.given_up, u64::saturating_add)
}

/// A line for all the members that are held up alike.
fn hold_ups(channel: &Channel) -> String {
    let (mut waiters, is_deserted) = (BTreeMap::<_, Vec<_>>::new(), !channel.members.iter().any(|it| it.is_receiver));
    let name = |&index: &usize| {
        let Member { role, process, state, .. } = &channel.members[index];
        format!("{} {}{}", role_name(*role), process.pid, if *state == State::Stopped { " (stopped)" } else { "" })
    };
    for member in &channel.members {
        let Some(want) = member.wants else { continue };
        let cause = match &member.held_up_by[..] {
            [] if is_deserted => format!("and there is no {}", role_name(roles(channel)[1])),
            [] => continue,
            others => format!("held up by {}", list(others.iter().map(name))),
        };
        waiters
            .entry((role_name(member.role), want_names(channel, want).1, cause))
            .or_default()
            .push(member.process.pid);
    }
    let line = |((role, what, cause), pids): (_, Vec<u32>)| match pids[..] {
        [pid] => format!("{role} {pid} waits for {what}, {cause}\n"),
        _ => format!("{role}s {} wait for {what}, {cause}\n", list(pids)),
    };
    waiters.into_iter().map(line).collect()
}

fn member_row(channel: &Channel, member: &Member) -> [String; 9] {
    [
        member.process.pid.to_string(),
        or_dash(command(&member.process)),
        role_name(member.role).into(),
        state(member.state).into(),
        or_dash(member.backlog),
        or_dash(member.lost),
        member.share.held.to_string(),
        member.share.borrowed.to_string(),
        member.wants.map_or("", |want| want_names(channel, want).1).into(),
    ]
}

fn member_object(channel: &Channel, member: &Member) -> Value {
    let wait = member.wants.map(|want| json!({ "for": want_names(channel, want).0, "members": member.held_up_by }));
    json!({
        "pid": member.process.pid,
        "command": command(&member.process),
        "role": role_name(member.role),
        "state": state(member.state),
        "waits": Value::from_iter(wait),
        "backlog": member.backlog,
        "lost": member.lost,
        "held": member.share.held,
        "borrowed": member.share.borrowed,
        "bytes": member.share.bytes,
        "calls": member.share.calls,
    })
}

/// Those that send, and those that receive.
fn roles(channel: &Channel) -> [Role; 2] {
    match channel.settings.kind {
        ChannelKind::Topic => [Role::Publisher, Role::Subscriber],
        ChannelKind::WorkQueue => [Role::Producer, Role::Worker],
        ChannelKind::Service => [Role::Client, Role::Server],
    }
}

fn role_name(role: Role) -> &'static str {
    match role {
        Role::Publisher => "publisher",
        Role::Subscriber => "subscriber",
        Role::Producer => "producer",
        Role::Worker => "worker",
        Role::Client => "client",
        Role::Server => "server",
    }
}

/// Its name in JSON, and in words.
fn want_names(channel: &Channel, want: Want) -> (&'static str, &'static str) {
    match want {
        Want::Sample if channel.settings.kind == ChannelKind::Service => ("call", "a call"),
        Want::Sample => ("sample", "a sample"),
        Want::Room => ("room", "room in the backlog"),
        Want::Memory => ("memory", "memory"),
        Want::Receivers => ("receivers", "receivers to join"),
        Want::Answer => ("answer", "an answer"),
        Want::Client => ("client", "a client to take its answers"),
    }
}
