//! Joining through a runtime's all-gather.
//!
//! There are three rounds: where each rank is, what its settings are, and whether it joined. A rank
//! that fails says so in the next round, so all ranks make the same calls and all fail together.

use std::fmt::Display;

use super::Endpoint;
use super::builder::Builder;
use super::neighbours::Neighbours;
use crate::os::{self, host};
use crate::{Error, MAX_RANKS, Result};

/// What a rank says in a round. Every round has the same length, so that one out of step is noticed.
type Card = [u64; 8];
/// Each card follows one of these marks. The digit is the version of this protocol.
const FINE: [u8; 8] = *b"pshm1 ok";
const FAILED: [u8; 8] = *b"pshm1 no";
const RECORD: usize = FINE.len() + size_of::<Card>();

impl Builder {
    /// The most ranks that [`join_through`](Self::join_through) puts in one job. Every rank must
    /// give the same. Default, and at most: [`MAX_RANKS`].
    pub fn max_local_size(mut self, ranks: usize) -> Self {
        self.choices.max_local_size = Some(ranks);
        self
    }

    /// Joins a new job with those of a runtime's ranks that can share memory with this one.
    ///
    /// Every rank of the runtime calls this. `all_gather` is given this rank's bytes, and returns
    /// those of all ranks, one after another in the order of their global ranks. It is called up to
    /// three times, equally often on every rank, and keeps its own deadline. If any rank fails, all do.
    ///
    /// [`Endpoint::local_rank`] then says which global ranks are near.
    pub fn join_through<E: Display>(
        mut self,
        mut all_gather: impl FnMut(&[u8]) -> Result<Vec<u8>, E>,
    ) -> Result<Endpoint> {
        let mine = self.introduce();
        let cards = share(&mut all_gather, mine.clone())?;
        let (local, global_ranks) = find_group(&cards, mine?)?;

        let [.., high, low] = cards[global_ranks[0]];
        self = self.job(format!("gathered-{high:016x}{low:016x}")).rank(local).size(global_ranks.len());
        let queues = share(&mut all_gather, self.settle_queues())?;

        // Otherwise the odd rank would be turned away, and its group would wait for it.
        let alike = global_ranks.iter().try_for_each(|&other| {
            let (ours, theirs) = (queues[global_ranks[local]], queues[other]);
            let names = ["the queue depth", "the queue memory", "the common region's size", "the use of huge pages"];
            (0..).zip(names).try_for_each(|(index, what)| same(what, ours[index], theirs[index]))
        });
        let joined = alike.and_then(|()| self.join());
        share(&mut all_gather, joined.as_ref().map(|_| Card::default()).map_err(Error::clone))?;
        let mut endpoint = joined?;
        endpoint.neighbours = Neighbours { global_ranks, global_size: cards.len() };
        Ok(endpoint)
    }

    /// The neighbourhood, the cap, and 128 random bits that mark this card and may name a job.
    fn introduce(&self) -> Result<Card> {
        self.error.clone().map_or(Ok(()), Err)?;
        if self.choices.job.is_some() || self.choices.rank.is_some() || self.choices.size.is_some() {
            return Err(Error::Misuse("join_through chooses the job, rank and size; leave them unset"));
        }
        let cap = self.choices.max_local_size.unwrap_or(MAX_RANKS).min(MAX_RANKS);
        if cap == 0 {
            return Err(Error::setting("max_local_size", cap, "at least 1 rank"));
        }
        let [a, b, c, d, e] = host::neighbourhood(self.choices.group)?;
        Ok([a, b, c, d, e, cap as u64, os::random(), os::random()])
    }

    /// Fixes the queues' settings, which makes any warning about them appear once.
    fn settle_queues(&mut self) -> Result<Card> {
        let shape = self.choices.clone().resolve(os::page_size(), |name| std::env::var_os(name))?.shape;
        (self.choices.queue_depth, self.choices.queue_memory) = (Some(shape.queue_depth), Some(shape.queue_memory));
        Ok([
            shape.queue_depth as u64,
            shape.queue_memory as u64,
            shape.common_len as u64,
            shape.huge_pages.into(),
            0,
            0,
            0,
            0,
        ])
    }
}

/// One round. It fails on every rank if it does on any.
fn share<E: Display>(
    all_gather: &mut impl FnMut(&[u8]) -> Result<Vec<u8>, E>,
    mine: Result<Card>,
) -> Result<Vec<Card>> {
    let (mark, card) = mine.as_ref().map_or((FAILED, Card::default()), |&card| (FINE, card));
    let gathered = all_gather(&[&mark, card.map(u64::to_le_bytes).as_flattened()].concat());
    mine?;
    let gathered = gathered.map_err(|error| Error::AllGather(error.to_string().into()))?;
    let read = |(rank, record): (usize, &[u8])| match record.split_first_chunk() {
        Some((&FINE, card)) if record.len() == RECORD => {
            Ok(bytemuck::pod_read_unaligned::<Card>(card).map(u64::from_le))
        }
        Some((&FAILED, _)) => Err(Error::PeerFailed { rank }),
        _ => Err(Error::AllGather(format!("the bytes of rank {rank} are not those of this version of pshm").into())),
    };
    let cards: Vec<_> = gathered.chunks(RECORD).enumerate().map(read).collect::<Result<_>>()?;
    if cards.contains(&card) { Ok(cards) } else { Err(Error::AllGather("this rank's own bytes are missing".into())) }
}

/// This rank's place in its group, and the group's global ranks.
fn find_group(cards: &[Card], mine: Card) -> Result<(usize, Vec<usize>)> {
    let [neighbourhood @ .., cap, _, _] = mine;
    cards.iter().try_for_each(|&[.., theirs, _, _]| same("max_local_size", cap, theirs))?;
    let near: Vec<_> = (0..cards.len()).filter(|&rank| cards[rank].starts_with(&neighbourhood)).collect();
    let with_this_rank = |group: &[usize]| Some((group.iter().position(|&rank| cards[rank] == mine)?, group.to_vec()));
    let group = near.chunks(cap as usize).find_map(with_this_rank);
    let is_unique = cards.iter().filter(|&&card| card == mine).count() == 1;
    group.filter(|_| is_unique).ok_or_else(|| Error::AllGather("this rank's own bytes came back twice".into()))
}

fn same(what: &'static str, ours: u64, theirs: u64) -> Result<()> {
    if ours == theirs { Ok(()) } else { Err(Error::Differs { what, ours, theirs }) }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_host_with_too_many_ranks_is_split() {
        let mine = Builder::default().max_local_size(usize::MAX).introduce().unwrap();
        let mut cards = vec![mine; MAX_RANKS + 2];
        cards.iter_mut().zip(0..).for_each(|(card, rank)| card[7] = rank);
        assert_eq!(find_group(&cards, cards[5]), Ok((5, (0..MAX_RANKS).collect())));
        assert_eq!(find_group(&cards, cards[MAX_RANKS + 1]), Ok((1, vec![MAX_RANKS, MAX_RANKS + 1])));
    }
}
