//! An address vector's contents.

use std::collections::BTreeSet;

use super::Peer;
use crate::abi::FI_EINVAL;
use crate::object::Result;

#[derive(Default)]
pub struct Table {
    peers: Vec<Option<Peer>>,
    vacant: BTreeSet<usize>,
}

impl Table {
    /// It takes the lowest index that is free.
    pub fn insert(&mut self, peer: Peer) -> u64 {
        let index = self.vacant.pop_first().unwrap_or_else(|| {
            self.peers.push(None);
            self.peers.len() - 1
        });
        self.peers[index] = Some(peer);
        index as u64
    }

    #[inline(always)]
    pub fn get(&self, index: u64) -> Result<Peer> {
        self.peers.get(index as usize).copied().flatten().ok_or(FI_EINVAL)
    }

    pub fn remove(&mut self, index: u64) -> Result<()> {
        self.get(index)?;
        self.peers[index as usize] = None;
        self.vacant.insert(index as usize);
        Ok(())
    }
}
