//! Seeded sends, receives, cancellations and drops, against a model of matching.
//!
//! Both ranks work out the same script. What a receive gets from one sender does not depend on timing, so the model is a
//! list of the messages that no earlier receive has taken.

use pshm::{Deadline, Endpoint, Kept, MAX_PAYLOAD, Operation, Peers, Receipt, Tags, Team};

use crate::common::kills::{draw, variable};
use crate::common::{Job, check, payload};
use crate::{LONG, retry, reversed};

const MESSAGES: usize = 60;

#[derive(Debug, Clone, Copy, Hash)]
struct Message {
    key: (usize, usize),
    /// 0 for the world.
    team: usize,
    tag: u64,
    len: usize,
}

fn message(key: (usize, usize)) -> Message {
    let edges = [0, 48, 64, 1024, 16 << 10, MAX_PAYLOAD, MAX_PAYLOAD, 2 * MAX_PAYLOAD, LONG];
    let len = (edges[draw((key, "edge"), edges.len())] + draw((key, "len"), 33)).saturating_sub(16);
    let tag = [0, 1, 2, 3, 1 << 40, (1 << 40) + 1][draw((key, "tag"), 6)];
    Message { key, team: draw((key, "team"), 3) / 2, tag, len }
}

fn send_all(endpoint: &Endpoint, teams: &[Team<'_>; 2], messages: &[Message]) {
    let mut sends = Vec::new();
    for &Message { key, team, tag, len } in messages {
        let (team, bytes) = (&teams[team], payload(key, len));
        let to = 1 - team.rank();
        match draw((key, "send"), 4) {
            0 => team.send(to, tag, &bytes).unwrap(),
            1 => drop(team.start_send(to, tag, bytes)),
            _ => sends.push(team.start_send(to, tag, bytes)),
        }
    }
    endpoint.wait_all(&sends).unwrap();
}

enum Started<'a> {
    Heap(Operation<'a, Kept>),
    Buffer(Operation<'a, (Vec<u8>, Receipt)>),
}

impl Started<'_> {
    fn expect(self, message: Message) {
        match self {
            Self::Heap(receive) => expect_kept(message, &receive.wait().unwrap()),
            Self::Buffer(receive) => {
                let (buffer, receipt) = receive.wait().unwrap();
                expect(message, receipt.tag, &buffer[..receipt.len]);
            }
        }
    }
}

fn expect(message: Message, tag: u64, bytes: &[u8]) {
    assert_eq!(tag, message.tag, "{message:?}");
    check(message.key, message.len, bytes);
}

fn expect_kept(message: Message, kept: &Kept) {
    assert_eq!(kept.source(), message.team);
    expect(message, kept.tag(), kept);
}

fn receive_all(endpoint: &Endpoint, teams: &[Team<'_>; 2], seed: usize, mut left: Vec<Message>) {
    let mut started: Vec<(Started<'_>, Message)> = Vec::new();
    for turn in (0..).map(|turn| (seed, turn)) {
        if left.is_empty() {
            break;
        }
        let aim = left[draw((turn, "aim"), left.len())];
        let (team, source) = (&teams[aim.team], [aim.team]);
        let mask = [u64::MAX, u64::MAX, 0, 1, 1 << 40][draw((turn, "mask"), 5)];
        let from = [Peers::One(source[0]), Peers::All, Peers::These(&source)][draw((turn, "from"), 3)];
        let tags = Tags::masked(aim.tag, mask);
        let index = left.iter().position(|one| one.team == aim.team && one.tag & mask == aim.tag & mask).unwrap();
        let (due, mut buffer) = (left[index], vec![0_u8; left[index].len + draw((turn, "spare"), 2)]);
        let poll = || (0..draw((turn, "polls"), 20)).for_each(|_| _ = endpoint.poll().unwrap());
        match draw((turn, "call"), 10) {
            0 => {
                let receipt = team.probe(from, tags).unwrap();
                assert_eq!((receipt.tag, receipt.len), (due.tag, due.len));
                continue;
            }
            1 => {
                let _dropped = team.start_recv_into(from, tags, buffer);
                poll();
                continue;
            }
            2 => {
                let receive = team.start_recv(from, tags);
                poll();
                // The script has to be the same however the cancellation goes.
                Started::Heap(if receive.cancel() { team.start_recv(from, tags) } else { receive }).expect(due);
            }
            3 if aim.team == 0 && mask == 0 => expect_kept(due, &retry(|| endpoint.recv_by(Deadline::NOW)).keep()),
            4 if aim.team == 0 && mask == 0 => expect_kept(due, &endpoint.recv().unwrap().keep()),
            3 => expect_kept(due, &team.recv(from, tags).unwrap()),
            4 => {
                let receipt = team.recv_into(from, tags, &mut buffer).unwrap();
                expect(due, receipt.tag, &buffer[..receipt.len]);
            }
            5..8 => started.push((Started::Buffer(team.start_recv_into(from, tags, buffer)), due)),
            _ => started.push((Started::Heap(team.start_recv(from, tags)), due)),
        }
        left.remove(index);
        if !started.is_empty() && draw((turn, "wait"), 4) == 0 {
            let (receive, due) = started.swap_remove(draw((turn, "which"), started.len()));
            receive.expect(due);
        }
    }
    started.into_iter().for_each(|(receive, due)| receive.expect(due));
}

fn follow_scripts(job: Job) {
    job.run(|endpoint| {
        let teams = [endpoint.world(), reversed(endpoint)];
        for seed in 0..variable("TEST_SEEDS").unwrap_or(25) {
            let messages = Vec::from_iter((0..MESSAGES).map(|number| message((seed, number))));
            if endpoint.rank() == 0 {
                send_all(endpoint, &teams, &messages);
            } else {
                receive_all(endpoint, &teams, seed, messages);
            }
            endpoint.barrier().unwrap();
        }
    });
}

#[test]
fn matching_follows_the_model() {
    follow_scripts(Job::new(2));
}

#[test]
fn matching_follows_the_model_with_little_room() {
    follow_scripts(Job::cramped(2));
}

#[test]
fn matching_follows_the_model_with_direct_reads() {
    follow_scripts(Job::new(2).env("PSHM_DIRECT_THRESHOLD", "100000"));
}
