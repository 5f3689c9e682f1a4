//! Placing samples' bytes, first-fit and without a lock.
//!
//! Each record has at most one extent, and those are the only record of what is taken. A sender surveys them, writes its own
//! into a gap, and commits by counting a placement with one compare-and-swap. That fails if anybody has placed one since the
//! survey. One that is not committed only hides a gap, until its record is next taken.

use std::collections::VecDeque;
use std::ops::Range;

use super::format::PoolState;
use crate::os::atomic::AtomicU64;
use crate::os::atomic::Ordering::{AcqRel, Acquire, Relaxed, Release};

/// In units of the channel's alignment, or of more in a very large one.
pub type Extent = Range<u32>;

#[derive(Clone, Copy)]
pub struct Arena<'a> {
    pub state: &'a PoolState,
    /// `| end: 32 | start: 32 |` for each record.
    pub extents: &'a [AtomicU64],
    pub units: u32,
}

/// Free places. It holds until another sender places an extent.
#[derive(Default)]
pub struct Survey {
    pub layout: u64,
    /// In order, and below the top.
    pub gaps: VecDeque<Extent>,
    pub top: u32,
}

impl Survey {
    /// Forgets the gaps that it passes over, so that many small ones cost nothing the next time.
    pub fn first_gap(&mut self, len: u32) -> Option<Extent> {
        while self.gaps.front()?.len() < len as usize {
            self.gaps.pop_front();
        }
        let gap = self.gaps.front_mut()?;
        gap.start += len;
        Some(gap.start - len..gap.start)
    }
}

impl Arena<'_> {
    #[inline(always)]
    pub fn records_used(&self) -> usize {
        (self.state.records_used.load(Acquire) as usize).min(self.extents.len())
    }

    #[inline(always)]
    pub fn extent(&self, index: usize) -> Extent {
        // Pairs with `vacate`.
        let word = self.extents[index].load(Acquire);
        word as u32..(word >> 32) as u32
    }

    /// For the member that has taken the record.
    pub fn vacate(&self, index: usize) {
        self.extents[index].store(0, Release);
    }

    /// It changes with each placement.
    pub fn layout(&self) -> u64 {
        self.state.layout.load(Acquire)
    }

    /// Counts a placement of nothing, so that what anybody has noted of the gaps no longer holds.
    pub fn outdate(&self) {
        self.state.layout.fetch_add(1 << 32, AcqRel);
    }

    /// Takes time for each record.
    pub fn survey(&self) -> Survey {
        let mut survey = Survey { layout: self.layout(), ..Survey::default() };
        let all = (0..self.records_used()).map(|index| self.extent(index));
        let mut taken = Vec::from_iter(all.filter(|extent| !extent.is_empty() && extent.end <= self.units));
        taken.sort_unstable_by_key(|extent| extent.start);
        for extent in taken {
            survey.gaps.extend((survey.top < extent.start).then_some(survey.top..extent.start));
            survey.top = survey.top.max(extent.end);
        }
        survey
    }

    /// If the survey no longer holds, keeps only what is known without a new one: the top, and the last placer's next gap.
    pub fn update(&self, survey: &mut Survey) {
        let layout = self.layout();
        if layout != survey.layout {
            let [start, end] = self.state.gap.each_ref().map(|word| word.load(Relaxed));
            (survey.layout, survey.top) = (layout, layout as u32);
            survey.gaps.clear();
            let holds = start >> 32 == layout >> 32 && end >> 32 == layout >> 32 && end as u32 <= self.units;
            survey.gaps.extend((holds && start < end).then_some(start as u32..end as u32));
        }
    }

    pub fn above_top(&self, survey: &Survey, len: u32) -> Option<Extent> {
        survey.top.checked_add(len).filter(|&end| end <= self.units).map(|end| survey.top..end)
    }

    /// Gives an extent that the survey shows as free to a record that the caller has taken.
    pub fn try_place(&self, survey: &mut Survey, index: usize, extent: Extent) -> bool {
        self.extents[index].store(u64::from(extent.end) << 32 | u64::from(extent.start), Release);
        let top = survey.top.max(extent.end);
        let next = (survey.layout >> 32).wrapping_add(1) << 32 | u64::from(top);
        let is_placed = self.state.layout.compare_exchange(survey.layout, next, AcqRel, Relaxed).is_ok();
        if is_placed {
            (survey.layout, survey.top) = (next, top);
            // Without this, senders that take turns in a full arena would each need a survey for each placement.
            let gap = survey.gaps.front().cloned().unwrap_or_default();
            for (word, unit) in self.state.gap.iter().zip([gap.start, gap.end]) {
                word.store(next >> 32 << 32 | u64::from(unit), Relaxed);
            }
        } else {
            self.vacate(index);
        }
        is_placed
    }
}
