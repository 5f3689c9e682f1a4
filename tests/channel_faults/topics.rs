//! Topics, against a model and in particular cases.

use pshm::channel::{Receiver, Sample};
use pshm::{Channel, Error};

use crate::common::{check, fill};
use crate::{Dice, NOW, Span, alone, assert_fails, channel, for_each_seed, number_of, span, stamp, surely_fits, tried};

const STEPS: usize = 3000;

struct Subscriber {
    end: Receiver<[u8]>,
    /// The tail when it joined, until it has taken a sample.
    first_due: usize,
    joined_at: usize,
    next: usize,
    lost: usize,
    held: Vec<(usize, Sample<[u8]>)>,
}

/// With ample memory the model says exactly what happens. In tight memory it gives bounds.
fn compare_with_model(mut dice: Dice, is_tight: bool) {
    let (capacity, drops) = (dice.of(&[1, 2, 5, 40]), dice.one_in(2));
    let (history, memory) = (dice.of(&[0, 1, capacity / 2, capacity]), if is_tight { 32 << 10 } else { 2 << 20 });
    let topic = channel().capacity(capacity).history(history).drop_oldest(drops).memory(memory);
    let mut publishers = [(); 3].map(|()| topic.publisher::<[u8]>().unwrap());
    let arena = (span(&publishers[0].loan_slice(8).wait_by(NOW).unwrap()).0, memory);
    let (mut log, mut loans, mut subscribers) = (Vec::<Span>::new(), Vec::new(), Vec::<Subscriber>::new());
    let join = |topic: &Channel, tail: usize| {
        let (end, next) = (topic.subscriber().unwrap(), tail.saturating_sub(history));
        Subscriber { end, first_due: tail, joined_at: tail, next, lost: 0, held: Vec::new() }
    };
    for _ in 0..STEPS {
        let (tail, who) = (log.len(), dice.below(3));
        match dice.below(40) {
            0 if subscribers.len() < 3 => subscribers.push(join(&topic, tail)),
            1 if dice.one_in(3) => drop(dice.take(&mut subscribers)),
            2 if loans.iter().all(|&(lender, _)| lender != who) => publishers[who] = topic.publisher().unwrap(),
            3 => drop(dice.take(&mut loans)),
            4..12 if loans.len() < 4 => {
                let len = if is_tight { dice.length(publishers[0].largest()).max(8) } else { dice.length(2000) };
                let loan = tried(publishers[who].loan_slice(len).wait_by(NOW));
                let slowest = subscribers.iter().map(|it| it.next).min().filter(|_| !drops).unwrap_or(tail);
                if let Some(loan) = loan {
                    assert!(drops || subscribers.iter().all(|it| tail - it.next.max(it.joined_at) < capacity));
                    loans.push((who, loan));
                } else if tail - slowest < capacity {
                    let held = subscribers.iter().flat_map(|it| &it.held).map(|(_, sample)| span(sample));
                    let live =
                        held.chain(loans.iter().map(|(_, loan)| span(loan))).chain(log[slowest..].iter().copied());
                    assert!(is_tight && !surely_fits(len, arena, live), "{len} bytes were refused");
                }
            }
            12..20 => {
                let Some((lender, mut loan)) = dice.take(&mut loans) else { continue };
                log.push(span(&loan));
                if is_tight {
                    stamp(tail, &mut loan)
                } else {
                    fill(tail, &mut loan)
                }
                publishers[lender].publish(loan).unwrap();
            }
            20..34 if who < subscribers.len() && subscribers[who].held.len() < 3 => {
                let it = &mut subscribers[who];
                let floor = if drops { tail.saturating_sub(capacity) } else { 0 };
                let Some(sample) = tried(it.end.recv().wait_by(NOW)) else {
                    let missed = tail - it.next.max(it.first_due);
                    assert!(it.next == tail || (is_tight && (drops || missed == 0)));
                    assert_eq!(it.end.lost(), Ok((it.lost + missed) as u64));
                    continue;
                };
                let number = if is_tight { number_of(&sample) } else { it.next.max(floor) };
                let lost = number.saturating_sub(it.next.max(it.first_due));
                assert!(number >= it.next.max(floor) && (drops || lost == 0));
                assert_eq!((span(&sample), sample.lost_before()), (log[number], lost as u64));
                (it.next, it.first_due, it.lost) = (number + 1, 0, it.lost + lost);
                assert_eq!(it.end.lost(), Ok(it.lost as u64));
                it.held.push((number, sample));
            }
            _ => {
                let Some((number, sample)) = subscribers.get_mut(who).and_then(|it| dice.take(&mut it.held)) else {
                    continue;
                };
                if is_tight { assert_eq!(number_of(&sample), number) } else { check(number, log[number].1, &sample) }
            }
        }
    }
}

#[test]
fn order_history_capacity_and_losses_are_exact() {
    alone(|| for_each_seed(40, |dice| compare_with_model(dice, false)));
}

#[test]
fn tight_memory_refuses_only_what_does_not_fit() {
    alone(|| for_each_seed(40, |dice| compare_with_model(dice, true)));
}

#[test]
fn a_gap_in_the_history_is_counted() {
    alone(|| {
        let topic = channel().capacity(4).history(4).drop_oldest(true);
        let publisher = topic.publisher::<u64>().unwrap();
        (0..4).for_each(|number| publisher.send(&number).wait_by(NOW).unwrap());
        let subscriber = topic.subscriber::<u64>().unwrap();
        assert_eq!(*subscriber.recv().wait_by(NOW).unwrap(), 0);
        (4..7).for_each(|number| publisher.send(&number).wait_by(NOW).unwrap());
        let sample = subscriber.recv().wait_by(NOW).unwrap();
        assert_eq!((*sample, sample.lost_before(), subscriber.lost()), (3, 2, Ok(2)));
    });
}

#[test]
fn bytes_that_stand_for_another_type_cannot_be_cut_short() {
    alone(|| {
        let topic = channel().of_type(0, "pair", 16, 8, true).unwrap();
        let (publisher, subscriber) = (topic.publisher::<[u8]>().unwrap(), topic.subscriber::<[u8]>().unwrap());
        let cut_to = |len| {
            let mut loan = publisher.loan_slice(64).wait_by(NOW).unwrap();
            loan.truncate(len);
            publisher.publish(loan)
        };
        assert_fails!(cut_to(17), Error::WrongType(_));
        cut_to(32).unwrap();
        assert_eq!(subscriber.recv().wait_by(NOW).unwrap().len(), 32);
    });
}
