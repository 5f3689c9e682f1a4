//! The works that send messages. In a job of one, the rank plays every part.

use pshm::Endpoint;

use super::error::Result;
use super::link::{Active, Link};
use super::measure::Trial;

/// One message of a stream takes less time than reading the clock.
const STREAM_BATCH: u64 = 64;

pub fn peers(ranks: usize) -> usize {
    (ranks - 1).max(1)
}

pub fn pingpong<'a>(endpoint: &Endpoint, link: impl Link<'a>) -> Trial<'a> {
    let (rank, partner) = (endpoint.rank(), 1 % endpoint.size());
    // A rank on its own gets both messages of a round trip.
    let arrivals = if partner == 0 { 2 } else { 1 };
    let trial = Trial::new(move |steps| {
        for step in steps.clone() {
            let number = step * arrivals;
            if rank == 0 {
                link.ask(partner, number)?;
            }
            if rank == partner {
                link.answer(0, number)?;
            }
            if rank == 0 {
                link.receive_until(number + arrivals)?;
            }
        }
        link.ledger().audit().map(|()| 2 * (steps.end - steps.start))
    });
    Trial { operations_per_step: 2, ends_at_rank_0: true, ..trial }
}

/// Ranks 1 to `senders` stream to rank 0.
pub fn fanin<'a>(endpoint: &Endpoint, link: impl Link<'a>, senders: usize) -> Trial<'a> {
    let (rank, is_alone) = (endpoint.rank(), endpoint.size() == 1);
    let trial = Trial::new(move |steps| {
        let before = link.ledger().total();
        if is_alone {
            for step in steps {
                link.send(0, step)?;
                link.receive_until(step + 1)?;
            }
        } else if rank == 0 {
            link.receive_until(steps.end * senders as u64)?;
        } else if rank <= senders {
            for step in steps {
                link.send(0, step)?;
            }
        }
        link.ledger().audit().map(|()| link.ledger().total() - before)
    });
    Trial { operations_per_step: senders as u64, steps_per_sample: STREAM_BATCH, ends_at_rank_0: true, ..trial }
}

/// Ranks 0 and 1 stream to each other.
pub fn duplex<'a>(endpoint: &Endpoint, link: impl Link<'a>) -> Trial<'a> {
    let (rank, pair) = (endpoint.rank(), endpoint.size().min(2));
    let trial = Trial::new(move |steps| {
        if rank < pair {
            steps.clone().try_for_each(|step| link.send_while_receiving(pair - 1 - rank, step))?;
            link.receive_until(steps.end)?;
        }
        link.ledger().audit().map(|()| (steps.end - steps.start) * pair as u64)
    });
    Trial { operations_per_step: pair as u64, steps_per_sample: STREAM_BATCH, ..trial }
}

/// Two threads of rank 1 stream to rank 0, each with handlers of its own.
pub fn threads<'a>(endpoint: &Endpoint, links: [Active<'a>; 2]) -> Trial<'a> {
    let (rank, sender) = (endpoint.rank(), 1 % endpoint.size());
    let trial = Trial::new(move |steps| -> Result<u64> {
        let total = || links.iter().map(|link| link.ledger().total()).sum::<u64>();
        let (before, [first, second]) = (total(), &links);
        // Alone, they take turns: a ledger is for one thread.
        let stream = |link: &Active| steps.clone().try_for_each(|step| link.send(0, step));
        if sender == 0 {
            links.iter().try_for_each(stream)?;
        } else if rank == sender {
            std::thread::scope(|scope| {
                let other = scope.spawn(|| stream(second));
                stream(first).and(other.join().expect("sending does not panic"))
            })?;
        }
        for link in links.iter().filter(|_| rank == 0) {
            link.receive_until(steps.end)?;
            link.ledger().audit()?;
        }
        Ok(total() - before)
    });
    Trial { operations_per_step: 2, steps_per_sample: STREAM_BATCH, ends_at_rank_0: true, ..trial }
}

pub fn alltoall<'a>(endpoint: &Endpoint, link: impl Link<'a>) -> Trial<'a> {
    let (rank, ranks) = (endpoint.rank(), endpoint.size());
    let targets: Vec<_> = (1..=peers(ranks)).map(|distance| (rank + distance) % ranks).collect();
    Trial::each_step(move |step| {
        targets.iter().try_for_each(|&to| link.send_while_receiving(to, step))?;
        link.receive_until((step + 1) * targets.len() as u64)?;
        link.ledger().audit()
    })
}
