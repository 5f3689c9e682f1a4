//! The map between a runtime's global ranks and the ranks of this job.

use super::Endpoint;
use crate::Result;

#[derive(Debug)]
pub struct Neighbours {
    /// Indexed by local rank, and ascending.
    pub global_ranks: Vec<usize>,
    pub global_size: usize,
}

impl Neighbours {
    /// A job that is all there is.
    pub fn whole(size: usize) -> Self {
        Self { global_ranks: (0..size).collect(), global_size: size }
    }
}

/// Global ranks are those of [`join_through`](crate::Builder::join_through)'s all-gather. After any
/// other way of joining, they are the job's own ranks.
impl Endpoint {
    /// The number of global ranks, near and far.
    pub fn global_size(&self) -> usize {
        self.neighbours.global_size
    }

    /// The global rank of one of this job's ranks.
    pub fn global_rank(&self, local: usize) -> Result<usize> {
        self.seat().check_rank(local)?;
        Ok(self.neighbours.global_ranks[local])
    }

    /// The rank that a global rank has in this job, if it is near.
    pub fn local_rank(&self, global: usize) -> Option<usize> {
        self.neighbours.global_ranks.binary_search(&global).ok()
    }

    /// Whether a global rank is in this job.
    pub fn is_near(&self, global: usize) -> bool {
        self.local_rank(global).is_some()
    }
}
