//! A member that is stopped, or idle, holds up no other.

use std::time::Duration;

use nix::sys::signal::SIGCONT;
use pshm::channel::{Notifier, Receiver, Sender};
use pshm::{Channel, Error};

use crate::common::{Job, Process, hear, say};
use crate::{Dice, NOW, PATIENCE, alone, assert_fails, channel, number_of, stamp, tried};

const MEMORY: usize = 256 << 10;
/// How often a busy member is stopped, each time wherever it has got to.
const STOPS: usize = 60;

fn send(sender: &Sender<[u8]>, number: usize, len: usize) {
    let mut loan = sender.loan_slice(len.max(8)).wait_by(NOW).unwrap();
    stamp(number, &mut loan);
    sender.publish(loan).unwrap();
}

/// Starts `body`, which says when it is ready. Returns its channel, which `open` has opened first.
fn start<T>(body: impl FnOnce(), open: impl FnOnce(Channel) -> T) -> (T, Process) {
    let job = Job::new(1);
    let program = job.clone().program(body);
    let ends = open(Channel::named(job.name()).memory(MEMORY));
    let mut process = program.rank(0).spawn();
    process.expect_line("ready");
    (ends, process)
}

fn dropping_topic(topic: Channel) -> (Sender<[u8]>, Receiver<[u8]>) {
    let topic = topic.drop_oldest(true).capacity(16);
    (topic.publisher().unwrap(), topic.subscriber().unwrap())
}

fn work_queue(queue: Channel) -> (Sender<[u8]>, Receiver<[u8]>) {
    (queue.producer().unwrap(), queue.worker().unwrap())
}

/// Sends samples of up to `most` bytes, none of which may have to wait. Others' samples are passed over.
fn pass_samples((sender, receiver): &(Sender<[u8]>, Receiver<[u8]>), dice: &mut Dice, most: usize) {
    for number in 1..100 {
        while tried(receiver.recv().wait_by(NOW)).is_some() {}
        send(sender, number, if number % 3 == 0 { most } else { dice.length(most) });
        assert_eq!(number_of(&receiver.recv().wait_by(NOW).unwrap()), number);
    }
}

#[test]
fn a_subscriber_that_holds_all_it_may() {
    let hoard = || {
        let (subscriber, mut held) = (channel().subscriber::<[u8]>().unwrap(), Vec::new());
        let mut was_refused = false;
        say("ready");
        loop {
            // It goes on asking, so that it is often stopped in the middle of being refused.
            match subscriber.recv().wait() {
                Ok(sample) => held.push(sample),
                Err(Error::Misuse(_)) if std::mem::replace(&mut was_refused, true) => {}
                Err(Error::Misuse(_)) if held.len() >= 3 => say("full"),
                Err(error) => panic!("{error}"),
            }
        }
    };
    let job = Job::new(1);
    let program = job.clone().program(hoard);
    for mut dice in (0..8).map(Dice::new) {
        let ends = dropping_topic(Channel::named(job.name()).memory(MEMORY));
        let (mut process, largest) = (program.rank(0).spawn(), ends.0.largest());
        process.expect_line("ready");
        let least = dice.of(&[8, largest / 2, largest - 1000]);
        std::thread::scope(|scope| {
            let is_full = scope.spawn(|| process.expect_line("full"));
            while !is_full.is_finished() {
                let mut loan = ends.0.loan_slice(least + dice.length(largest - least)).wait_by(PATIENCE).unwrap();
                stamp(0, &mut loan);
                ends.0.publish(loan).unwrap();
            }
        });
        process.stop();
        pass_samples(&ends, &mut dice, largest);
    }
}

#[test]
fn a_subscriber_may_hold_three_of_any_size_and_127_small_ones() {
    alone(|| {
        for (len, least) in [(MEMORY / 8, 3), (MEMORY / 8 - 1000, 3), (8, 127)] {
            let (publisher, subscriber) = dropping_topic(channel().memory(MEMORY));
            let mut held = Vec::new();
            let refusal = loop {
                send(&publisher, held.len(), len);
                match subscriber.recv().wait_by(NOW) {
                    Ok(sample) => held.push(sample),
                    Err(error) => break error,
                }
            };
            assert_fails!(Err::<(), _>(refusal), Error::Misuse(_));
            assert!(held.len() >= least);
            let refused = std::mem::take(&mut held).len();
            assert_eq!(number_of(&subscriber.recv().wait_by(NOW).unwrap()), refused);
        }
    });
}

/// Stops a member again and again. Each time, the test's own ends must work without waiting.
fn stop_repeatedly(mut process: Process, mut keep_busy: impl FnMut(), mut work: impl FnMut(&mut Dice)) {
    for mut dice in (0..STOPS).map(Dice::new) {
        (0..dice.below(200)).for_each(|_| keep_busy());
        std::thread::sleep(Duration::from_micros(dice.below(300) as u64));
        process.stop();
        work(&mut dice);
        process.signal(SIGCONT);
    }
}

fn send_for_ever(sender: Sender<[u8]>) {
    let mut dice = Dice::new(0);
    say("ready");
    loop {
        let mut loan = sender.loan_slice(dice.length(500).max(8)).wait().unwrap();
        stamp(0, &mut loan);
        sender.publish(loan).unwrap();
    }
}

#[test]
fn a_busy_publisher() {
    let (ends, process) = start(|| send_for_ever(channel().publisher().unwrap()), dropping_topic);
    stop_repeatedly(process, || drop(ends.1.recv().wait_by(NOW)), |dice| pass_samples(&ends, dice, MEMORY / 8));
}

#[test]
fn a_busy_producer() {
    let (ends, process) = start(|| send_for_ever(channel().producer().unwrap()), work_queue);
    stop_repeatedly(process, || drop(ends.1.recv().wait_by(NOW)), |dice| pass_samples(&ends, dice, MEMORY / 4));
}

#[test]
fn a_busy_worker() {
    let work = || {
        let worker = channel().worker::<[u8]>().unwrap();
        say("ready");
        loop {
            worker.recv().wait().unwrap();
        }
    };
    let (ends, process) = start(work, work_queue);
    let keep_busy = || ends.0.send(&[0; 100]).wait_by(PATIENCE).unwrap();
    stop_repeatedly(process, keep_busy, |dice| pass_samples(&ends, dice, MEMORY / 4));
}

#[test]
fn a_busy_client() {
    let call = || {
        let client = channel().client::<u64, u64>().unwrap();
        say("ready");
        loop {
            let calls = [(); 3].map(|()| client.send(&0).wait().unwrap());
            calls.into_iter().for_each(|mut call| assert_eq!(*call.recv().wait().unwrap(), 1));
        }
    };
    let open = |service: Channel| (service.client::<u64, u64>().unwrap(), service.server::<u64, u64>().unwrap());
    let ((client, server), process) = start(call, open);
    let serve = || {
        while let Some(request) = tried(server.recv().wait_by(NOW)) {
            request.send(&(*request + 1)).wait_by(NOW).unwrap();
        }
    };
    stop_repeatedly(process, serve, |_| {
        for number in 0..100 {
            let mut call = client.send(&number).wait_by(NOW).unwrap();
            serve();
            assert_eq!(*call.recv().wait_by(NOW).unwrap(), number + 1);
        }
    });
}

#[test]
fn an_idle_sender_keeps_no_memory() {
    let fill_once = || {
        let (producer, worker) = work_queue(channel());
        while tried(producer.send(&[0; 1000]).wait_by(NOW)).is_some() {}
        while tried(worker.recv().wait_by(NOW)).is_some() {}
        say("ready");
        hear();
    };
    let (ends, _idle) = start(fill_once, work_queue);
    pass_samples(&ends, &mut Dice::new(0), MEMORY);
}

/// The sweep would wake it too, so this looks at the word that it sleeps on.
#[test]
fn publishing_wakes_a_sender_that_waits_for_the_loan() {
    const ROOM: u64 = 132;
    alone(|| {
        let topic = channel().memory(MEMORY);
        let [first, second] = [(); 2].map(|()| topic.publisher::<[u8]>().unwrap());
        let (loan, notifier) = (first.loan_slice(MEMORY).wait_by(NOW).unwrap(), Notifier::new().unwrap());
        assert_fails!(second.loan_slice(1).wait_by(NOW), Error::WouldBlock);
        assert_eq!(notifier.watch(&[&second]), Ok(None));
        first.publish(loan).unwrap();
        assert_eq!(crate::word_at(&crate::channel_file(), ROOM) & 1, 0, "it is still asleep");
        _ = second.loan_slice(1).wait_by(NOW).unwrap();
    });
}
