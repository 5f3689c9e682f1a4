//! The one-sided work.

use pshm::Endpoint;

use super::error::{Error, Result};
use super::measure::{DEFAULT_SIZES, Trial};
use super::payloads::Payloads;

/// Rank 0 puts into the window of rank 1, which checks the last payload of each round.
pub fn put(endpoint: &Endpoint, bytes: usize) -> Result<Trial<'_>> {
    let (rank, target) = (endpoint.rank(), 1 % endpoint.size());
    if rank == target && endpoint.window(target).is_err() {
        // A rank has one window, which must do for the later sizes too.
        endpoint.create_window(DEFAULT_SIZES.into_iter().fold(bytes, usize::max))?;
    }
    endpoint.barrier()?;
    let window = endpoint.window(target)?;

    let mut trial = Trial::new(|_| Ok(0));
    if rank == 0 {
        let payloads = Payloads::new(bytes);
        trial = Trial::each_step(move |step| Ok(window.put(0, payloads.get(0, step))?));
        trial.memcpy = Some(Box::new(Trial::memcpy(bytes)));
    }
    if rank == target {
        let (payloads, mut landed) = (Payloads::new(bytes), vec![0; bytes]);
        trial.audit = Box::new(move |last_step| {
            window.get(0, &mut landed)?;
            if landed == payloads.get(0, last_step) { Ok(()) } else { Err(Error::WrongData { from: 0 }) }
        });
    }
    Ok(Trial { ends_at_rank_0: true, ..trial })
}
