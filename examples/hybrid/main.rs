//! Active messages over pshm to near ranks, and over MPI to far ones: each rank asks all to square numbers.
//!
//! `cargo build --examples && mpirun -n 4 target/debug/examples/hybrid /path/to/libmpi.so [MAX_LOCAL_SIZE]`
//!
//! Without a library it joins as any program does, and every rank is near.

mod mpi;

use std::error::Error;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::time::Duration;

use mpi::Mpi;
use pshm::{Endpoint, MAX_RANKS};

const SQUARE: u16 = 1;
const ANSWER: u16 = 2;
const ROUNDS: usize = 20;
/// How long to sleep on pshm before looking at MPI again.
const NAP: Duration = Duration::from_micros(200);

static SERVED: AtomicUsize = AtomicUsize::new(0);
static ANSWERS: AtomicUsize = AtomicUsize::new(0);

fn square(number: u32) -> [u32; 2] {
    SERVED.fetch_add(1, Relaxed);
    [number, number * number]
}

fn accept(answer: &[u32]) {
    assert_eq!(answer[1], answer[0] * answer[0]);
    ANSWERS.fetch_add(1, Relaxed);
}

fn main() -> Result<(), Box<dyn Error>> {
    let mut arguments = std::env::args().skip(1);
    let mpi = arguments.next().map(|library| Mpi::start(&library)).transpose()?;
    let builder = Endpoint::builder()
        .max_local_size(arguments.next().map_or(Ok(MAX_RANKS), |cap| cap.parse())?)
        .on_request(SQUARE, |request| {
            let answer = square(request.args()[0]);
            request.reply(ANSWER).args(&answer).send()
        })
        .on_reply(ANSWER, |reply| accept(reply.args()));
    let endpoint = match &mpi {
        Some(mpi) => builder.join_through(|mine| mpi.all_gather(mine))?,
        None => builder.join()?,
    };

    let (me, size) = (endpoint.global_rank(endpoint.rank())?, endpoint.global_size());
    for round in 1..=ROUNDS {
        for to in 0..size {
            let number = (round + to) as u32;
            match (endpoint.local_rank(to), &mpi) {
                (Some(near), _) => endpoint.request(near, SQUARE).args(&[number]).send()?,
                (None, Some(mpi)) => mpi.send(to, [SQUARE.into(), number, 0])?,
                (None, None) => unreachable!("without MPI every rank is near"),
            }
        }
        serve_until(&endpoint, mpi.as_ref(), || ANSWERS.load(Relaxed) == round * size)?;
    }
    serve_until(&endpoint, mpi.as_ref(), || SERVED.load(Relaxed) == ROUNDS * size)?;

    let (near, far): (Vec<_>, Vec<_>) = (0..size).partition(|&rank| endpoint.is_near(rank));
    println!("rank {me} got answers over pshm from {near:?} and over MPI from {far:?}");
    // MPI goes first, since it may have messages that only move inside its calls.
    mpi.map_or(Ok(()), Mpi::finish)?;
    Ok(endpoint.barrier()?)
}

/// Runs the handlers for both transports.
fn serve_until(endpoint: &Endpoint, mpi: Option<&Mpi>, is_done: impl Fn() -> bool) -> Result<(), Box<dyn Error>> {
    let Some(mpi) = mpi else { return Ok(endpoint.wait_until(is_done)?) };
    while !is_done() {
        for from in (0..endpoint.global_size()).filter(|&rank| !endpoint.is_near(rank)) {
            match mpi.try_receive(from)? {
                Some([id, number, _]) if id == SQUARE.into() => {
                    let [number, squared] = square(number);
                    mpi.send(from, [ANSWER.into(), number, squared])?;
                }
                Some([_, answer @ ..]) => accept(&answer),
                None => {}
            }
        }
        match endpoint.wait_on_by(endpoint.rank(), NAP, &is_done) {
            Ok(()) | Err(pshm::Error::TimedOut) => {}
            Err(error) => return Err(error.into()),
        }
    }
    Ok(())
}
