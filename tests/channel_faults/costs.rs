//! A long backlog of mixed sizes in full memory. With a survey for each sample, these would take many times their time limit.

use pshm::channel::Sender;

use crate::{Dice, NOW, alone, channel, number_of, stamp, tried};

/// About 50,000 samples fit.
const MEMORY: usize = 8 << 20;
const SAMPLES: usize = 150_000;

fn send_all(senders: &[Sender<[u8]>], mut make_room: impl FnMut(usize)) {
    let mut dice = Dice::new(0);
    for number in 0..SAMPLES {
        let (sender, len) = (&senders[dice.below(senders.len())], dice.length(1000).max(8));
        let mut loan = loop {
            match tried(sender.loan_slice(len).wait_by(NOW)) {
                Some(loan) => break loan,
                None => make_room(number),
            }
        };
        stamp(number, &mut loan);
        sender.publish(loan).unwrap();
    }
}

#[test]
fn a_work_queue() {
    alone(|| {
        let queue = channel().capacity(1 << 17).memory(MEMORY);
        let (producers, worker) = ([(); 2].map(|()| queue.producer().unwrap()), queue.worker::<[u8]>().unwrap());
        let (mut taken, mut backlogs) = (0, 0);
        send_all(&producers, |sent| {
            assert_eq!(number_of(&worker.recv().wait_by(NOW).unwrap()), taken);
            (taken, backlogs) = (taken + 1, backlogs + sent - taken);
        });
        assert!(backlogs / taken > 40_000, "much of the memory is unused");
    });
}

#[test]
fn a_topic_that_drops() {
    alone(|| {
        let topic = channel().capacity(1 << 17).memory(MEMORY).drop_oldest(true);
        let (publishers, subscriber) =
            ([(); 8].map(|()| topic.publisher().unwrap()), topic.subscriber::<[u8]>().unwrap());
        send_all(&publishers, |_| panic!("a publisher had to wait"));
        let lost = subscriber.lost().unwrap() as usize;
        assert!((lost..SAMPLES).all(|number| number_of(&subscriber.recv().wait_by(NOW).unwrap()) == number));
        assert!(SAMPLES - lost > 40_000, "much of the memory is unused");
    });
}
