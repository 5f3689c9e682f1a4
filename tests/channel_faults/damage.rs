//! Whatever a channel's shared words hold, a call may fail but never panics, faults or goes on for ever.

use std::any::Any;
use std::hint::black_box;
use std::os::unix::fs::FileExt;

use crate::{Dice, NOW, alone, channel, channel_file, for_each_seed, offset, panic_with, word_at};

const MEMORY: u64 = 64 << 10;

fn damage(dice: &mut Dice, pools: u64) {
    let pool = dice.below(pools as usize) as u64 * (offset::ARENA - offset::EXTENTS + MEMORY / pools);
    // The header's counts, signals, floor and pools, a place, and the first slots, extents and records.
    let (start, words) = match dice.below(9) {
        0 => (80, 9),
        1 => (256, 1),
        2 => (offset::LAYOUT + 128 * dice.below(2) as u64, 6),
        3 => (offset::PLACES + 128 * dice.below(4) as u64, dice.of(&[1, 3, 14])),
        4 => (offset::SLOTS, 60),
        5 => (offset::EXTENTS + pool, 12),
        _ => (offset::RECORDS + pool + 128 * dice.below(12) as u64, 7),
    };
    let (file, at) = (channel_file(), start + 8 * dice.below(words) as u64);
    let word = match dice.below(6) {
        0 => dice.below(100) as u64,
        1 => u64::MAX >> dice.of(&[0, 0, 1, 32]) ^ dice.below(3) as u64,
        2 => dice.below(usize::MAX) as u64,
        3 => word_at(&file, at).wrapping_add(dice.of(&[1, u64::MAX]) << dice.of(&[0, 22, 28, 32, 36])),
        _ => word_at(&file, at) ^ 1 << dice.below(64),
    };
    file.write_all_at(&word.to_ne_bytes(), at).unwrap();
}

fn kept<T: Any>(result: pshm::Result<T>) -> Option<Box<dyn Any>> {
    result.ok().map(|value| Box::new(value) as _)
}

fn read(bytes: &[u8]) {
    black_box((bytes.first().copied(), bytes.last().copied()));
}

#[test]
fn topics_and_work_queues() {
    alone(|| {
        for_each_seed(300, |mut dice| {
            let (is_topic, base) = (!dice.one_in(3), channel().memory(MEMORY as usize).capacity(8));
            let channel =
                if is_topic { base.history(dice.of(&[0, 8])).drop_oldest(dice.one_in(2)) } else { base.retries(1) };
            let sender = || if is_topic { channel.publisher::<[u8]>() } else { channel.producer() };
            let receiver = || if is_topic { channel.subscriber::<[u8]>() } else { channel.worker() };
            let (mut from, mut to, mut held) = (sender().unwrap(), receiver().unwrap(), Vec::new());
            for _ in 0..200 {
                match dice.below(20) {
                    0 => damage(&mut dice, 1),
                    1 => (from, to) = (sender().unwrap_or(from), receiver().unwrap_or(to)),
                    2 => _ = (to.lost(), from.receivers()),
                    3 => dice.take(&mut held).into_iter().for_each(panic_with),
                    4 => held.extend(kept(from.loan_slice(dice.length(8192)).wait_by(NOW))),
                    5..11 => _ = from.send(&[1; 8192][..dice.length(8192)]).wait_by(NOW),
                    11..16 => held.extend(kept(to.recv().wait_by(NOW).inspect(|sample| read(sample)))),
                    _ => drop(dice.take(&mut held)),
                }
            }
            assert_ne!(from.largest(), 0);
        });
    });
}

#[test]
fn services() {
    alone(|| {
        for_each_seed(300, |mut dice| {
            let service = channel().memory(MEMORY as usize).capacity(8);
            let (mut client, mut server) =
                (service.client::<[u8], [u8]>().unwrap(), service.server::<[u8], [u8]>().unwrap());
            let (mut calls, mut requests, mut held) = (Vec::new(), Vec::new(), Vec::new());
            for _ in 0..200 {
                let bytes = &[1; 4096][..dice.length(4096)];
                match dice.below(20) {
                    0 => damage(&mut dice, 2),
                    1 => (client, server) = (service.client().unwrap_or(client), service.server().unwrap_or(server)),
                    2..5 => calls.extend(client.send(bytes).wait_by(NOW)),
                    5..7 => requests.extend(server.recv_batch(3).wait_by(NOW).unwrap_or_default()),
                    7..12 => requests
                        .last()
                        .into_iter()
                        .for_each(|it| _ = (read(it), it.is_abandoned(), it.send(bytes).wait_by(NOW))),
                    12..16 => {
                        let Some(mut call) = dice.take(&mut calls) else { continue };
                        held.extend(call.recv().wait_by(NOW).inspect(|answer| read(answer)));
                        calls.push(call);
                    }
                    16 => drop(dice.take(&mut calls)),
                    17 => dice.take(&mut requests).into_iter().for_each(|request| request.finish()),
                    _ => drop(dice.take(&mut held)),
                }
            }
            assert_ne!(client.largest(), 0);
        });
    });
}
