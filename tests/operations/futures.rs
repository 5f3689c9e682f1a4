//! Operations as futures, under tokio and under an executor of a few lines.

use std::pin::{Pin, pin};
use std::sync::Arc;
use std::task::{Context, Poll, Wake, Waker};
use std::thread::{self, Thread};
use std::time::Duration;

use pshm::{Endpoint, Error, Peers, Tags};

use crate::common::inspect::{field, threads};
use crate::common::{Job, Process, check, hear, payload, say};
use crate::{LENGTHS, LONG, assert_fails, join, start, start_send};

struct Unpark(Thread);

impl Wake for Unpark {
    fn wake(self: Arc<Self>) {
        self.0.unpark();
    }
}

/// A lost wake-up is a hang.
fn block_on<T>(future: impl Future<Output = T>) -> T {
    let (mut future, waker) = (pin!(future), Waker::from(Arc::new(Unpark(thread::current()))));
    loop {
        match future.as_mut().poll(&mut Context::from_waker(&waker)) {
            Poll::Ready(output) => return output,
            Poll::Pending => thread::park(),
        }
    }
}

pub fn poll_once<F: Future + Unpin>(future: &mut F) -> Poll<F::Output> {
    Pin::new(future).poll(&mut Context::from_waker(Waker::noop()))
}

fn with_tokio<F: Future<Output = ()>>(job: Job, body: impl FnOnce(Arc<Endpoint>) -> F) {
    job.run_unjoined(|| {
        let endpoint = Arc::new(Endpoint::join().unwrap());
        let runtime = tokio::runtime::Builder::new_multi_thread().worker_threads(3).enable_time().build().unwrap();
        runtime.block_on(body(endpoint.clone()));
        endpoint.barrier().unwrap();
    });
}

async fn talk(endpoint: &Endpoint, tag: u64, rounds: usize) {
    let (world, peer) = (endpoint.world(), 1 - endpoint.rank());
    for (round, len) in LENGTHS.into_iter().cycle().skip(tag as usize).take(rounds).enumerate() {
        let send = world.start_send(peer, tag, payload((tag, round), len));
        if round % 3 == 0 {
            check((tag, round), len, &world.start_recv_into(peer, tag, vec![0_u8; len]).await.unwrap().0);
        } else {
            check((tag, round), len, &world.start_recv(Peers::All, tag).await.unwrap());
        }
        check((tag, round), len, &send.await.unwrap());
    }
}

#[test]
fn they_need_no_runtime() {
    for job in [Job::new(2), Job::cramped(2)] {
        job.run(|endpoint| block_on(talk(endpoint, 0, 200)));
    }
}

#[test]
fn only_the_latest_waker_is_woken_and_an_output_is_given_once() {
    Job::new(1).run(|endpoint| {
        let world = endpoint.world();
        let mut receive = world.start_recv(0, 1);
        assert!(poll_once(&mut receive).is_pending());
        thread::scope(|scope| {
            scope.spawn(|| {
                thread::sleep(crate::BRIEFLY);
                world.send(0, 1, b"late").unwrap();
            });
            assert_eq!(*block_on(&mut receive).unwrap(), *b"late");
        });
        assert_fails!(block_on(receive), Error::Misuse(_));
    });
}

#[test]
fn tasks_on_several_threads_talk_at_once() {
    for job in [Job::new(2), Job::cramped(2)] {
        with_tokio(job, async |endpoint| {
            let spawn =
                |(tag, endpoint): (u64, Arc<Endpoint>)| tokio::spawn(async move { talk(&endpoint, tag, 24).await });
            for task in Vec::from_iter((0..12).zip(std::iter::repeat(endpoint)).map(spawn)) {
                task.await.unwrap();
            }
        });
    }
}

#[test]
fn a_receive_that_loses_a_select_loses_no_message() {
    const COUNT: u64 = 120;
    with_tokio(Job::new(2), async |endpoint| {
        let (world, len_of) = (endpoint.world(), |tag: u64| LENGTHS[(tag / 2) as usize % LENGTHS.len()]);
        if endpoint.rank() == 0 {
            for tag in 0..COUNT {
                start_send(&world, 1, tag, len_of(tag)).await.unwrap();
            }
            return;
        }
        let mut due = [0, 1];
        while due != [COUNT, COUNT + 1] {
            let (tag, bytes) = tokio::select! {
                even = world.start_recv(0, Tags::masked(0, 1)) => {
                    // It is the receiver's own, on any thread.
                    thread::spawn(|| even.map(|even| (even.tag(), even.to_vec()))).join().unwrap().unwrap()
                }
                odd = world.start_recv_into(0, Tags::masked(1, 1), vec![0_u8; LONG]) => {
                    odd.map(|(buffer, receipt)| (receipt.tag, buffer[..receipt.len].to_vec())).unwrap()
                }
                () = tokio::time::sleep(Duration::from_millis(5)) => continue,
            };
            assert_eq!(tag, due[tag as usize % 2]);
            check(tag, len_of(tag), &bytes);
            due[tag as usize % 2] += 2;
        }
    });
}

#[test]
fn idle_tasks_sleep_until_a_message_or_a_death() {
    let program = Job::new(2).program(|| {
        let endpoint = join();
        let world = endpoint.world();
        if endpoint.rank() == 1 {
            world.send(0, 2, b"unmatched").unwrap();
            let _stalled = start_send(&world, 0, 3, LONG);
            say("sent");
            hear();
            world.send(0, 1, b"wake up").unwrap();
            hear();
            return;
        }
        let (mut send, mut stalled) = (start_send(&world, 1, 1, LONG), world.start_recv(1, 4));
        assert!(poll_once(&mut send).is_pending() && poll_once(&mut stalled).is_pending());
        say("waiting");
        say(block_on(world.start_recv(Peers::All, 1)).unwrap().len());
        assert_fails!(block_on(stalled), Error::Died { rank: 1 });
        assert_fails!(block_on(send), Error::Died { rank: 1 });
    });
    let [mut sleeper, mut sender] = start(&program);
    sender.expect_line("sent");
    sleeper.expect_line("waiting");
    let pid = sleeper.pid();
    let switches = || {
        let others = threads(pid).into_iter().filter(|thread| field(thread, "Name") != "pshm-keeper");
        Vec::from_iter(others.map(|thread| (field(&thread, "State"), field(&thread, "voluntary_ctxt_switches"))))
    };
    let is_undisturbed = |_| {
        sleeper.await_sleep();
        let before = switches();
        thread::sleep(Duration::from_millis(300));
        switches() == before
    };
    assert!((0..5).any(is_undisturbed), "a thread keeps waking");
    sender.tell("send");
    sleeper.expect_line("7");
    sender.kill();
    Process::expect_success([sleeper]);
}
