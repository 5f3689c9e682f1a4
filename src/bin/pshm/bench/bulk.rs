//! The works that move long payloads. In a job of one, the rank plays both parts.

use std::cell::RefCell;
use std::rc::Rc;

use pshm::Endpoint;

use super::error::{Error, Result};
use super::fresh;
use super::measure::Trial;
use super::payloads::Aligned;

/// Rank 1 writes a private buffer and sends it to one of rank 0, which checks the last payload of each round.
pub fn bulk(endpoint: &Endpoint, bytes: usize) -> Trial<'_> {
    let (rank, sender) = (endpoint.rank(), 1 % endpoint.size());
    let buffer_if = |has_part: bool| Aligned::new(if has_part { bytes } else { 0 });
    let (mut sent, received) = (buffer_if(rank == sender), Rc::new(RefCell::new(buffer_if(rank == 0))));
    let into = received.clone();
    let mut trial = Trial::each_step(move |step| {
        if rank == sender {
            fresh::write(&mut sent, step);
            endpoint.send(0, &sent)?;
        }
        if rank == 0 && endpoint.recv_into(sender, &mut into.borrow_mut())? != bytes {
            return Err(Error::WrongData { from: sender });
        }
        Ok(())
    });
    if rank == 0 {
        trial.memcpy = Some(Box::new(Trial::memcpy(bytes)));
        trial.audit = Box::new(move |last_step| {
            let is_right = fresh::is_exactly(&received.borrow(), last_step);
            if is_right { Ok(()) } else { Err(Error::WrongData { from: sender }) }
        });
    }
    Trial { ends_at_rank_0: true, ..trial }
}

/// Ranks 0 and 1 hand one shared buffer back and forth. Each counts its turns in the last byte.
pub fn handover(endpoint: &Endpoint, bytes: usize) -> Result<Trial<'_>> {
    let (rank, partner) = (endpoint.rank(), 1 % endpoint.size());
    let mut held = (rank == 0).then(|| endpoint.create_buffer(bytes)).transpose()?;
    if let Some(buffer) = &mut held {
        buffer.fill(0);
    }
    let trial = Trial::each_step(move |step| {
        for (turn, (from, to)) in (2 * step..).zip([(0, partner), (partner, 0)]) {
            if let Some(buffer) = held.take_if(|_| rank == from) {
                endpoint.send_buffer(to, buffer).map_err(pshm::Error::from)?;
            }
            if rank == to {
                let buffer =
                    held.insert(endpoint.recv_from(from)?.into_buffer().map_err(|_| Error::WrongData { from })?);
                let count = buffer.last_mut().map(|count| std::mem::replace(count, (turn + 1) as u8));
                if buffer.len() != bytes || count.is_some_and(|count| count != turn as u8) {
                    return Err(Error::WrongData { from });
                }
            }
        }
        Ok(())
    });
    Ok(Trial { operations_per_step: 2, ends_at_rank_0: true, ..trial })
}
