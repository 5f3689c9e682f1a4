//! Finding room in the file for windows, shared buffers and teams, without a lock.
//!
//! Each has a `Plot`, and those are the only record of what is taken, so a death leaves nothing to repair. A rank marks
//! the range that it wants in its plot. Past the end of all earlier ones, a compare-and-swap of that end settles the
//! claim. In a gap, it looks at the other plots once more: of two rivals, at least one sees the other and gives way.

use std::ptr;

use super::Segment;
use super::geometry::Span;
use super::layout::Plot;
use crate::os::atomic::Ordering::{Acquire, Relaxed, Release, SeqCst};
use crate::os::atomic::fence;
use crate::os::{self, limits};
use crate::{Error, Result};

/// In `Plot::len`: the claim may yet give way, so the pages may be another's.
const UNSETTLED: u64 = 1;

impl Plot {
    /// The range that it has for its own. Empty if none.
    pub fn span(&self) -> Span {
        let len = Some(self.len.load(Acquire)).filter(|len| len & UNSETTLED == 0).unwrap_or(0);
        Span { offset: self.offset.load(Relaxed) as usize, len: len as usize }
    }

    /// Its pages must be zeros again.
    pub(super) fn give_up(&self) {
        self.len.store(0, Release);
    }

    /// Its start and end, settled or not. They may be torn while it changes, but its owner then looks at the others.
    fn wanted(&self) -> Option<(usize, usize)> {
        let (len, offset) = (self.len.load(Acquire) as usize, self.offset.load(Relaxed) as usize);
        (len != 0).then(|| (offset, offset.saturating_add(len & !(UNSETTLED as usize))))
    }
}

impl Segment {
    /// Takes whole, aligned pages for an empty plot. They are zeros, and may lie past the file's end.
    pub(super) fn claim(&self, plot: &Plot, len: usize, page_size: usize) -> Result<Span> {
        let len = len.max(1).next_multiple_of(page_size);
        loop {
            let end = self.header.next_extent.load(SeqCst) as usize;
            self.check_extent(end)?;
            // Looking for a gap takes time for each plot, so it waits until the file has grown well past their sum.
            let most_claimed = self.own.most_claimed.load(Relaxed);
            let slack_end = self.geometry.len().saturating_add(most_claimed).saturating_add(most_claimed / 2);
            let fits_at_end =
                end.saturating_add(len) <= slack_end && limits::check_file_size(end.saturating_add(len)).is_ok();
            let offset = if fits_at_end { end } else { self.first_gap(len, page_size) };
            let span = Span { offset: offset.checked_next_multiple_of(page_size).unwrap_or(usize::MAX), len };
            limits::check_file_size(span.offset.saturating_add(len))?;
            plot.offset.store(span.offset as u64, Relaxed);
            plot.len.store(len as u64 | UNSETTLED, Release);
            fence(SeqCst); // Pairs with a rival's.
            if self.settle(plot, span, end) {
                plot.len.store(len as u64, Release);
                return Ok(span);
            }
            plot.give_up();
            // Both rivals may have given way.
            os::cpu::pause((os::random() % 50_000) as u32);
        }
    }

    fn settle(&self, plot: &Plot, span: Span, end: usize) -> bool {
        let move_end = || self.header.next_extent.compare_exchange(end as u64, span.end() as u64, SeqCst, Relaxed);
        let has_rival = || {
            let mut has_rival = false;
            self.each_plot(|other| {
                let overlaps = |(start, end): (usize, usize)| start < span.end() && span.offset < end;
                has_rival |= !ptr::eq(other, plot) && other.wanted().is_some_and(overlaps);
            });
            has_rival
        };
        (span.end() <= end || move_end().is_ok()) && (span.offset >= end || !has_rival())
    }

    fn first_gap(&self, len: usize, page_size: usize) -> usize {
        let mut taken = Vec::new();
        self.each_plot(|plot| taken.extend(plot.wanted()));
        taken.sort_unstable();
        let claimed = taken.iter().fold(0, |sum: usize, (start, end)| sum.saturating_add(end - start));
        self.own.most_claimed.fetch_max(claimed, Relaxed);
        let mut offset = self.geometry.len();
        for (start, end) in taken {
            if offset.checked_next_multiple_of(page_size).is_some_and(|at| at.saturating_add(len) <= start) {
                break;
            }
            offset = offset.max(end);
        }
        offset
    }

    fn each_plot(&self, mut visit: impl FnMut(&Plot)) {
        visit(&self.header.common.plot);
        for (rank, member) in self.members.iter().enumerate() {
            visit(&member.window.plot);
            self.buffer_entries(rank).iter().for_each(|entry| visit(&entry.plot));
            self.teams_of(rank).for_each(|roster| visit(&roster.entry().plot));
        }
    }

    pub(super) fn check_extent(&self, offset: usize) -> Result<()> {
        if offset < self.geometry.len() { Err(Error::Damaged("a region overlaps the queues")) } else { Ok(()) }
    }
}
