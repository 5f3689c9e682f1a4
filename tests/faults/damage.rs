//! Stray writes give errors or wrong bytes, never a crash, a panic or a missed deadline.

use std::fs::File;
use std::hint::black_box;
use std::os::unix::fs::FileExt;
use std::time::Duration;

use nix::unistd::{Whence, lseek};
use pshm::{Deadline, Endpoint, Error, MAX_PAYLOAD};

use crate::common::{Job, Process, say};
use crate::{PING, PONG, draw, halt, open_segment, variable};

const JOBS: usize = 150;
const BRIEFLY: Duration = Duration::from_micros(200);
const LENS: [usize; 4] = [0, 24, 100, MAX_PAYLOAD];

#[test]
fn stray_writes_crash_nothing() {
    let program = Job::cramped(2).program(|| {
        let name: String = variable("PSHM_JOB").unwrap();
        let noticed = (0..JOBS).filter(|&seed| damage_is_noticed(format!("{name}-{seed}"), seed));
        say(noticed.count());
    });
    let mut ranks = program.spawn_all();
    for _ in 0..JOBS {
        ranks.iter_mut().for_each(|rank| rank.expect_line("ready"));
        ranks.iter_mut().for_each(|rank| rank.tell("go"));
    }
    let noticed: usize = ranks.iter_mut().map(|rank| rank.line().parse::<usize>().unwrap()).sum();
    assert_ne!(noticed, 0, "the writes hit nothing that matters");
    Process::expect_success(ranks);
}

fn damage_is_noticed(name: String, seed: usize) -> bool {
    let builder = Endpoint::builder().job(name).on_reply(PONG, |reply| read(reply.payload()));
    let endpoint = builder
        .on_request(PING, |request| {
            let payload = request.payload();
            request.reply(PONG).payload(payload).send()
        })
        .join()
        .unwrap();
    let segment = open_segment("self");
    endpoint.create_window(64).unwrap();
    let peer = 1 - endpoint.rank();
    // Damage must wait until both are ready, so the test gives the word, not the segment.
    halt("ready");
    let mut results = Vec::new();
    for round in 0..3 {
        for (to, len) in [0, 1].into_iter().flat_map(|to| LENS.map(|len| (to, len))) {
            results.push(endpoint.send_by(to, &vec![0; len], BRIEFLY));
            results.push(endpoint.request(to, PING).args(&[1]).payload(&vec![0; len]).send_by(Deadline::NOW));
        }
        scribble(&segment, (seed, round, peer));
        for _ in 0..2 * LENS.len() {
            results.push(endpoint.recv_by(BRIEFLY).map(|message| read(&message)));
            results.push(endpoint.poll().map(drop));
        }
        results.push(endpoint.window(peer).and_then(|window| window.put(window.len().saturating_sub(1), &[0])));
        results.push(endpoint.broadcast_by(0, &mut [0_u8; 500], BRIEFLY));
        results.push(endpoint.exchange_into_by(&[0_u8; 200], &mut [0; 400], BRIEFLY));
        results.push(endpoint.barrier_by(BRIEFLY));
    }
    results.iter().any(|result| matches!(result, Err(Error::Damaged(_))))
}

fn read(bytes: &[u8]) {
    black_box(bytes.to_vec());
}

/// Payloads here are zeros, so words that are not, and their neighbours, are the protocol's.
fn scribble(segment: &File, key: (usize, usize, usize)) {
    let (mut in_use, mut at, mut page) = (Vec::new(), 0, [0_u32; 1024]);
    while let Ok(data) = lseek(segment, at, Whence::SeekData) {
        segment.read_exact_at(bytemuck::bytes_of_mut(&mut page), data as u64).unwrap();
        in_use.extend((data as u64..).step_by(4).zip(page).filter(|&(_, word)| word != 0));
        at = data + size_of_val(&page) as i64;
    }
    for write in 0..8 {
        let choose = |what: &str, limit| draw((key, write, what), limit);
        let (offset, old) = in_use[choose("word", in_use.len())];
        let new = [0, u32::MAX, old ^ 1 << choose("bit", 32), choose("value", 1 << 32) as u32][choose("kind", 4)];
        segment.write_all_at(&new.to_ne_bytes(), offset + 4 * choose("neighbour", 2) as u64).unwrap();
    }
}
