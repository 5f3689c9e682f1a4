//! The messages that have arrived before their receives, indexed so that a search skips other sources and other tags.

use std::collections::{BTreeMap, BTreeSet};

use super::arrival::Arrival;
use super::pattern::{Pattern, Tags};
use crate::segment::roster::TeamId;

/// A message's team, source and number.
pub type Key = (TeamId, usize, u64);

pub struct Unmatched {
    by_source: BTreeMap<Key, Arrival>,
    by_tag: BTreeSet<(TeamId, u64, usize, u64)>,
    /// The long ones that are not whole. A pair has few.
    unfetched: BTreeSet<Key>,
    /// The memory that each sender's take.
    costs: Box<[usize]>,
}

impl Unmatched {
    pub fn new(ranks: usize) -> Self {
        let (by_source, by_tag, unfetched) = Default::default();
        Self { by_source, by_tag, unfetched, costs: vec![0; ranks].into() }
    }

    #[inline(always)]
    pub fn is_empty(&self) -> bool {
        self.by_source.is_empty()
    }

    #[inline(always)]
    pub fn cost_of(&self, source: usize) -> usize {
        self.costs[source]
    }

    pub fn insert(&mut self, arrival: Arrival) {
        let key @ (team, source, number) = (arrival.stamp.team, arrival.source, arrival.number);
        self.by_tag.insert((team, arrival.stamp.tag, source, number));
        self.unfetched.extend(arrival.long().map(|_| key));
        self.costs[source] += arrival.cost();
        self.by_source.insert(key, arrival);
    }

    /// The key is one that this has given.
    pub fn remove(&mut self, key @ (team, source, number): Key) -> Arrival {
        let arrival = self.by_source.remove(&key).expect("the indexes agree");
        self.by_tag.remove(&(team, arrival.stamp.tag, source, number));
        self.unfetched.remove(&key);
        self.costs[source] -= arrival.cost();
        arrival
    }

    pub fn get(&self, key: Key) -> &Arrival {
        &self.by_source[&key]
    }

    /// Each source's first message that the pattern accepts, going round the sources from the one after `last`.
    pub fn matches<'a>(&'a self, pattern: &'a Pattern, last: usize) -> impl Iterator<Item = Key> + 'a {
        let (later, earlier) =
            pattern.sources.only().map_or((last + 1..usize::MAX, 0..last + 1), |one| (one..one + 1, 0..0));
        let among = move |sources: std::ops::Range<usize>| {
            let first = (!sources.is_empty()).then(|| self.next_source(pattern, sources.start)).flatten();
            std::iter::successors(first, |source| self.next_source(pattern, source + 1))
                .take_while(move |source| sources.contains(source))
        };
        let sources = [later, earlier].into_iter().flat_map(among).filter(|&source| pattern.sources.contains(source));
        sources.filter_map(|source| self.first_from(pattern, source))
    }

    /// The first from `least` on that has sent anything in the pattern's team; with its tag, if it has only one.
    fn next_source(&self, Pattern { team, tags, .. }: &Pattern, least: usize) -> Option<usize> {
        match tags.exact() {
            Some(tag) => {
                self.by_tag.range((*team, tag, least, 0)..=(*team, tag, usize::MAX, 0)).next().map(|key| key.2)
            }
            None => self.by_source.range((*team, least, 0)..=(*team, usize::MAX, 0)).next().map(|(key, _)| key.1),
        }
    }

    pub fn first_from(&self, &Pattern { team, tags, .. }: &Pattern, source: usize) -> Option<Key> {
        let number = match tags.exact() {
            Some(tag) => self.by_tag.range((team, tag, source, 0)..=(team, tag, source, u64::MAX)).next()?.3,
            None => self.first_masked(team, tags, source)?,
        };
        Some((team, source, number))
    }

    /// Searches the source's messages in order, and all messages with tags between the mask's bounds, side by side. The
    /// shorter search so bounds the time.
    fn first_masked(&self, team: TeamId, tags: Tags, source: usize) -> Option<u64> {
        let (least, most) = tags.bounds();
        let (mut alike, mut first) = (self.by_tag.range((team, least, 0, 0)..=(team, most, usize::MAX, 0)), None);
        for (&(.., number), arrival) in self.by_source.range((team, source, 0)..=(team, source, u64::MAX)) {
            if tags.contains(arrival.stamp.tag) {
                return Some(number);
            }
            let Some(&(_, tag, from, number)) = alike.next() else { return first };
            if from == source && tags.contains(tag) {
                first = Some(first.map_or(number, |first: u64| first.min(number)));
            }
        }
        None
    }

    #[inline(always)]
    pub fn has_unfetched(&self) -> bool {
        !self.unfetched.is_empty()
    }

    pub fn unfetched(&self) -> impl Iterator<Item = Key> {
        self.unfetched.iter().copied()
    }

    pub fn of_team(&self, team: TeamId) -> Vec<Key> {
        self.by_source.range((team, 0, 0)..=(team, usize::MAX, 0)).map(|(&key, _)| key).collect()
    }

    /// Whether a receive in this team could get anywhere with one.
    pub fn has_work(&self, team: TeamId) -> bool {
        self.by_source.range((team, 0, 0)..=(team, usize::MAX, 0)).any(|(_, arrival)| arrival.can_move())
    }
}
