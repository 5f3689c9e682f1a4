//! The work of a GPU task, without a GPU.

use pshm::Endpoint;
use pshm::gpu::{Mode, Partition};

use super::error::Result;
use super::measure::Trial;
use super::store;

/// Rank 0 takes a free token and returns it.
pub fn token(endpoint: &Endpoint) -> Result<Trial<'_>> {
    let partition = Partition::options().gpus(["0", "1"]).mode(Mode::Rgem).open(&store::open(endpoint)?, "gpus")?;
    let mut task = partition.task("bench");
    let trial = Trial::each_step(move |_| {
        let _token = task.acquire()?;
        Ok(())
    });
    Ok(Trial { ends_at_rank_0: true, ..if endpoint.rank() == 0 { trial } else { Trial::new(|_| Ok(0)) } })
}
