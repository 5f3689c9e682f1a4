//! Work queues, against a model and in particular cases.

use std::collections::BTreeMap;
use std::os::unix::fs::FileExt;

use crate::common::{check, fill};
use crate::{
    Dice, NOW, Span, alone, channel, channel_file, for_each_seed, offset, panic_with, span, surely_fits, tried,
};

fn compare_with_model(mut dice: Dice) {
    let (capacity, retries, memory) = (dice.of(&[1, 3, 40, 300]), dice.of(&[0, 1, 3]), dice.of(&[8 << 10, 64 << 10]));
    let queue = channel().capacity(capacity).retries(retries).memory(memory);
    let mut producers = [(); 3].map(|()| queue.producer::<[u8]>().unwrap());
    let mut workers = [(); 3].map(|()| queue.worker::<[u8]>().unwrap());
    let arena = span(&producers[0].loan_slice(memory).wait_by(NOW).unwrap());
    let (most, mut next, mut given_up) = (dice.of(&[100, memory / 16, memory]), 0, 0);
    // Each sample's place and length. Those of the orphans' numbers give their retries so far.
    let (mut log, mut orphans, mut held) = (Vec::<(Span, usize)>::new(), BTreeMap::new(), Vec::new());
    for _ in 0..3000 {
        let who = dice.below(3);
        match dice.below(20) {
            0 => producers[who] = queue.producer().unwrap(),
            1 => workers[who] = queue.worker().unwrap(),
            2..9 => {
                let len = dice.length(most);
                let Some(mut loan) = tried(producers[who].loan_slice(len).wait_by(NOW)) else {
                    let live =
                        held.iter().map(|&(number, _)| number).chain(orphans.keys().copied()).chain(next..log.len());
                    assert!(log.len() - next == capacity || !surely_fits(len, arena, live.map(|number| log[number].0)));
                    continue;
                };
                assert!(log.len() - next < capacity);
                let place = span(&loan);
                loan.truncate(if dice.one_in(5) { dice.below(len + 1) } else { usize::MAX });
                fill(log.len(), &mut loan);
                log.push((place, loan.len()));
                producers[who].publish(loan).unwrap();
            }
            9..14 => {
                let expected = orphans.pop_first().or((next < log.len()).then_some((next, 0)));
                let sample = tried(workers[who].recv().wait_by(NOW));
                assert_eq!(sample.as_ref().map(|sample| sample.retries()), expected.map(|(_, retries)| retries));
                let (Some(sample), Some((number, _))) = (sample, expected) else { continue };
                check(number, log[number].1, &sample);
                next = next.max(number + 1);
                held.push((number, sample));
            }
            choice => {
                let Some((number, sample)) = dice.take(&mut held) else { continue };
                check(number, log[number].1, &sample);
                if choice < 16 {
                    if sample.retries() < retries {
                        _ = orphans.insert(number, sample.retries() + 1)
                    } else {
                        given_up += 1
                    }
                    panic_with(sample);
                    assert_eq!(workers[who].lost(), Ok(given_up));
                }
            }
        }
    }
}

#[test]
fn order_capacity_memory_retries_and_giving_up_are_exact() {
    alone(|| for_each_seed(40, compare_with_model));
}

#[test]
fn a_sample_is_given_up_once_after_a_death_at_any_step() {
    alone(|| {
        // The first sample is in the first record.
        let named = (offset::GIVING_UP, 1_u64 << 50);
        for steps in [&[][..], &[named], &[named, (offset::GIVEN_UP, 1)]] {
            let queue = channel().retries(0).memory(4096);
            let (producer, worker) = (queue.producer::<[u8]>().unwrap(), queue.worker::<[u8]>().unwrap());
            producer.send(&[1]).wait_by(NOW).unwrap();
            panic_with(worker.recv().wait_by(NOW).unwrap());
            steps.iter().for_each(|(at, word)| channel_file().write_all_at(&word.to_ne_bytes(), *at).unwrap());
            assert_eq!(worker.lost(), Ok(1));
            _ = producer.loan_slice(4096).wait_by(NOW).unwrap();
        }
    });
}
