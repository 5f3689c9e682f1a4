//! The ring, the allocator and dispatch, through a job of one: their own cost, with no traffic between cores.

use std::collections::VecDeque;
use std::hint::black_box;

use criterion::{BenchmarkId, Criterion, Throughput};
use pshm::{Builder, Endpoint, MAX_PAYLOAD};

const ITSELF: usize = 0;
const IGNORE: u16 = 1;
const ANSWER: u16 = 2;

fn job_of_one() -> Builder {
    Endpoint::builder().size(1)
}

/// Small payloads travel inside the ring.
fn ring(criterion: &mut Criterion) {
    let endpoint = job_of_one().join().unwrap();
    let mut group = criterion.benchmark_group("ring");
    for (bytes, burst) in [(0, 1), (8, 1), (56, 1), (256, 1), (8, 32)] {
        let payload = vec![1; bytes];
        group.throughput(Throughput::Elements(burst));
        group.bench_function(BenchmarkId::new(format!("burst of {burst}"), bytes), |bencher| {
            bencher.iter(|| {
                (0..burst).for_each(|_| endpoint.send(ITSELF, black_box(&payload)).unwrap());
                (0..burst).for_each(|_| _ = black_box(endpoint.recv().unwrap().len()));
            });
        });
    }
}

/// Large payloads take pages. Nothing fills them, so no copy is timed.
fn allocator(criterion: &mut Criterion) {
    let endpoint = job_of_one().queue_memory(16 << 20).join().unwrap();
    let mut group = criterion.benchmark_group("allocator");
    let mixed = [20 << 10, MAX_PAYLOAD, 28 << 10, 48 << 10, 36 << 10];
    for (name, sizes) in [("20 KiB", &mixed[..1]), ("64 KiB", &mixed[1..2]), ("mixed", &mixed[..])] {
        for most_held in [0, 8] {
            group.bench_function(BenchmarkId::new(name, format!("{most_held} held")), |bencher| {
                let (mut sizes, mut held, mut free_oldest) = (sizes.iter().cycle(), VecDeque::new(), false);
                bencher.iter(|| {
                    endpoint.reserve(ITSELF, *sizes.next().unwrap()).unwrap().commit();
                    held.push_back(endpoint.recv().unwrap());
                    if held.len() > most_held {
                        // Freeing out of order leaves holes to search and merge.
                        free_oldest = !free_oldest;
                        held.remove(if free_oldest { 0 } else { most_held / 2 });
                    }
                });
            });
        }
    }
}

fn dispatch(criterion: &mut Criterion) {
    let endpoint = job_of_one()
        .on_request(IGNORE, |request| _ = black_box(request.args()))
        .on_request(ANSWER, |request| request.reply(IGNORE).send())
        .on_reply(IGNORE, |reply| _ = black_box(reply.args()))
        .join()
        .unwrap();
    let mut group = criterion.benchmark_group("dispatch");
    for (name, handler, messages) in [("request", IGNORE, 1), ("request and reply", ANSWER, 2)] {
        group.bench_function(name, |bencher| {
            bencher.iter(|| {
                endpoint.request(ITSELF, handler).args(black_box(&[7])).send().unwrap();
                let mut handled = 0;
                while handled < messages {
                    handled += endpoint.poll().unwrap();
                }
            });
        });
    }
    group.bench_function("empty poll", |bencher| bencher.iter(|| endpoint.poll().unwrap()));
}

fn main() {
    let mut criterion = Criterion::default().configure_from_args();
    ring(&mut criterion);
    allocator(&mut criterion);
    dispatch(&mut criterion);
    criterion.final_summary();
}
