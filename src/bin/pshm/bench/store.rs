//! The works in a store.

use std::hash::{BuildHasher, RandomState};

use pshm::{Endpoint, Store};

use super::error::{Error, Result};
use super::measure::{Trial, as_rank_0_says};

/// A store that has no name once all ranks have it open.
pub fn open(endpoint: &Endpoint) -> Result<Store> {
    let name = format!("bench-{:016x}", as_rank_0_says(endpoint, RandomState::new().hash_one(std::process::id()))?);
    let store = Store::options().temporary(true).open_or_create(&name, 1 << 20)?;
    endpoint.barrier()?;
    Store::remove(name)?;
    Ok(store)
}

/// Every rank adds to one number under its lock.
pub fn lock(endpoint: &Endpoint) -> Result<Trial<'_>> {
    let (total, ranks) = (open(endpoint)?.mutex("total", || 0u64)?, endpoint.size() as u64);
    let audited = total.clone();
    let mut trial = Trial::each_step(move |_| {
        *total.lock().map_err(pshm::Error::from)? += 1;
        Ok(())
    });
    trial.audit = Box::new(move |last_step| {
        let is_right = *audited.lock().map_err(pshm::Error::from)? == (last_step + 1) * ranks;
        // No rank may start adding again before all have looked.
        endpoint.barrier()?;
        if is_right { Ok(()) } else { Err(Error::WrongData { from: endpoint.rank() }) }
    });
    Ok(Trial { operations_per_step: ranks, ..trial })
}

/// A number goes from rank 0 to rank 1 through one queue, and back through another.
pub fn queue(endpoint: &Endpoint) -> Result<Trial<'_>> {
    let (store, rank, partner) = (open(endpoint)?, endpoint.rank(), 1 % endpoint.size());
    let (there, back) = (store.queue::<u64>("there", 256)?, store.queue::<u64>("back", 256)?);
    let trial = Trial::each_step(move |step| {
        if rank == 0 {
            there.send(step)?;
        }
        if rank == partner {
            back.send(there.recv()?)?;
        }
        if rank == 0 && back.recv()? != step { Err(Error::WrongData { from: partner }) } else { Ok(()) }
    });
    Ok(Trial { operations_per_step: 2, ends_at_rank_0: true, ..trial })
}
