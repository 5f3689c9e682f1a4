//! Awaiting, under tokio and under no runtime at all.

use std::pin::{Pin, pin};
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::sync::{Arc, Mutex};
use std::task::{Context, Poll, Wake, Waker};
use std::thread::Thread;

use crate::common::seccomp::deny;
use crate::sources::in_each_sandbox;
use crate::*;

struct Unpark(Thread, AtomicUsize);

impl Wake for Unpark {
    fn wake(self: Arc<Self>) {
        self.1.fetch_add(1, Relaxed);
        self.0.unpark();
    }
}

fn unpark() -> Arc<Unpark> {
    Arc::new(Unpark(std::thread::current(), 0.into()))
}

fn poll<F: Future + Unpin>(future: &mut F, waker: impl Into<Waker>) -> Poll<F::Output> {
    Pin::new(future).poll(&mut Context::from_waker(&waker.into()))
}

pub fn block_on<T>(future: impl Future<Output = T>) -> T {
    let (mut future, waker) = (pin!(future), unpark());
    loop {
        match poll(&mut future, waker.clone()) {
            Poll::Ready(output) => return output,
            Poll::Pending => std::thread::park(),
        }
    }
}

fn on_tokio(task: impl Future<Output = ()> + Send + 'static) {
    let runtime = tokio::runtime::Builder::new_multi_thread().worker_threads(3).enable_all().build().unwrap();
    runtime.block_on(runtime.spawn(task)).unwrap();
}

#[test]
fn tasks_share_a_client_and_a_server() {
    in_each_sandbox(|| {
        on_tokio(async {
            let service = channel().capacity(4);
            let client = Arc::new(service.client::<u64, u64>().unwrap());
            let call = |task: u64| {
                let client = client.clone();
                tokio::spawn(async move {
                    client.wait_for_receivers(1).await.unwrap();
                    for value in task * 100..task * 100 + 20 {
                        assert_eq!(*client.call(&value).await.unwrap(), value + 1);
                        let mut call = client.publish(client.loan().await.unwrap()).unwrap();
                        call.recv().await.unwrap();
                        assert!(call.next_part().await.unwrap().is_none());
                    }
                })
            };
            let (tasks, server) = (Vec::from_iter((0..12).map(call)), service.server::<u64, u64>().unwrap());
            tokio::spawn(async move {
                loop {
                    for request in server.recv_batch(3).await.unwrap() {
                        tokio::spawn(async move {
                            request.send(&request.wrapping_add(1)).await.unwrap();
                            request.finish();
                        });
                    }
                }
            });
            for task in tasks {
                task.await.unwrap();
            }
        });
    });
}

#[test]
fn losing_a_select_loses_no_sample_and_sends_none_twice() {
    in_each_sandbox(|| {
        on_tokio(async {
            let [topic, queue] = [0, 1].map(|number| numbered(number).capacity(2));
            let (subscriber, worker) = (topic.subscriber::<u64>().unwrap(), queue.worker::<u64>().unwrap());
            let (publisher, producer) = (topic.publisher::<u64>().unwrap(), queue.producer::<u64>().unwrap());
            let sending = tokio::spawn(async move {
                let mut next = [0, 0];
                while next != [500, 500] {
                    let [first, second] = next;
                    tokio::select! {
                        sent = publisher.send(&first), if first < 500 => next[0] += sent.map(|()| 1).unwrap(),
                        sent = producer.send(&second), if second < 500 => next[1] += sent.map(|()| 1).unwrap(),
                    }
                }
            });
            let mut next = [0, 0];
            while next != [500, 500] {
                let (which, sample) = tokio::select! {
                    sample = subscriber.recv() => (0, sample),
                    sample = worker.recv() => (1, sample),
                };
                assert_eq!(*sample.unwrap(), next[which]);
                next[which] += 1;
            }
            sending.await.unwrap();
            assert!(tokio::time::timeout(BRIEF, worker.recv()).await.is_err());
        });
    });
}

#[test]
fn a_task_learns_that_its_server_has_died() {
    let client = program(|| {
        let client = channel().client::<u64, u64>().unwrap();
        on_tokio(async move {
            let mut call = client.send(&6).await.unwrap();
            say(*call.recv().await.unwrap());
            assert_fails!(call.recv().await, Error::Unanswered { server_died: true, .. });
        });
    });
    let (server, site) = (puppet(channel), Site::plain());
    let (mut client, mut server) = (site.spawn(&client), site.start(&server, "server, serve"));
    client.expect_line("7");
    client.await_sleep();
    server.kill();
    client.expect_exit(0);
}

#[test]
fn only_the_latest_waker_is_woken_and_none_is_kept() {
    in_each_sandbox(|| {
        let (producer, worker) = (channel().producer::<u64>().unwrap(), channel().worker::<u64>().unwrap());
        let ([old, new], mut future) = ([unpark(), unpark()], worker.recv());
        [&old, &new, &new].into_iter().for_each(|waker| assert!(poll(&mut future, waker.clone()).is_pending()));
        producer.send(&7).now();
        await_that("it is woken", || new.1.load(Relaxed) != 0);
        assert!(poll(&mut future, new.clone()).is_ready() && poll(&mut worker.recv(), new.clone()).is_pending());
        await_that("they are dropped", || Arc::strong_count(&old) + Arc::strong_count(&new) == 2);
    });
}

#[test]
fn a_thread_serves_127_waits_and_goes_with_the_last_member() {
    alone(|| {
        let before = count_threads();
        let (subscriber, waker) = (channel().subscriber::<u64>().unwrap(), unpark());
        let mut futures = Vec::new();
        for (waits, threads) in [(1, 1), (127, 1), (128, 2), (254, 2), (255, 3)] {
            futures.resize_with(waits, || subscriber.recv());
            assert!(futures.iter_mut().all(|future| poll(future, waker.clone()).is_pending()));
            assert_eq!(count_threads(), before + 1 + threads);
        }
        drop(futures);
        drop(subscriber);
        assert!(!has_memory());
        await_that("the threads have gone", || count_threads() == before);
    });
}

#[test]
fn a_filter_may_come_while_tasks_wait() {
    alone(|| {
        let workers = [0, 1, 2].map(|number| numbered(number).worker::<u64>().unwrap());
        let (mut futures, waker) = (workers.each_ref().map(|worker| worker.recv()), unpark());
        assert!(futures.iter_mut().all(|future| poll(future, waker.clone()).is_pending()));
        deny(libc::SYS_futex_waitv, libc::EPERM);
        assert_eq!(pshm::channel::wait_any_by(&[&workers[0]], BRIEF), Err(Error::TimedOut));
        for (number, future) in futures.into_iter().enumerate().rev() {
            let send = || numbered(number).producer::<u64>().unwrap().send(&7).now();
            assert_eq!(*once_asleep(send, || block_on(future)).unwrap(), 7);
        }
    });
}

/// As an executor does that runs its tasks on the thread that wakes them.
#[test]
fn a_waker_may_drop_the_last_member() {
    struct Owner(Mutex<Option<Pin<Box<dyn Future<Output = ()> + Send>>>>);
    impl Wake for Owner {
        fn wake(self: Arc<Self>) {
            self.0.lock().unwrap().take();
        }
    }
    let (owner, member) = (
        program(|| {
            let before = count_threads();
            let worker = channel().worker::<u64>().unwrap();
            let owner = Arc::new(Owner(Mutex::new(Some(Box::pin(async move { drop(worker.recv().await) })))));
            assert!(poll(owner.0.lock().unwrap().as_mut().unwrap(), owner.clone()).is_pending());
            say(READY);
            await_that("all has gone", || count_threads() == before && !has_memory());
        }),
        puppet(channel),
    );
    let site = Site::plain();
    let mut producer = site.start(&member, "producer");
    let mut owner = site.spawn(&owner);
    owner.expect_line(READY);
    producer.must("send 7");
    owner.expect_exit(0);
}
