//! The launcher's loop: forward signals, reap ranks, end what is left.

use std::time::{Duration, Instant};

use super::children::Children;
use super::error::Error;
use super::output::Output;
use super::signals::{GRACE, Signals};
use super::verdict::Verdict;

/// A rank leaves the job before it prints its error, so a peer that misses it may fail first.
const LAST_WORDS: Duration = Duration::from_millis(200);

/// Returns the job's status.
pub fn until_all_have_gone(
    children: &mut Children,
    signals: &mut Signals,
    output: &Output,
    keep_going: bool,
) -> Result<u8, Error> {
    let mut verdict = Verdict::default();
    let mut cause_named = false;
    let mut failed_at = None;
    let mut kill_at = None;
    loop {
        signals.collect(usize::MAX)?;
        while let Some(signal) = signals.pop() {
            children.forward(&signal);
        }

        while let Some(exit) = children.reap() {
            verdict.record(exit, children);
            if keep_going && !exit.status.success() {
                output.say(exit);
            }
        }
        if let Some(cause) = verdict.cause().filter(|_| !keep_going && !cause_named) {
            let consequence = if children.ranks_left() > 0 { "; ending the others" } else { "" };
            output.say(format_args!("{cause}{consequence}"));
            cause_named = true;
        }

        let must_end = verdict.has_failed() && !keep_going;
        let end_at = must_end.then(|| *failed_at.get_or_insert_with(Instant::now) + LAST_WORDS);
        let last_words_end = end_at.filter(|&time| Instant::now() < time);
        let over = children.ranks_left() == 0 || (must_end && last_words_end.is_none());
        if over && kill_at.is_none() {
            kill_at = Some(Instant::now() + GRACE);
            if signals.last_request_to_end().is_some_and(|time| time.elapsed() < GRACE) {
                children.consider_ranks_asked();
            }
        }

        // Any death may have left new orphans, so each pass looks again.
        let grace_ends = kill_at.filter(|&time| Instant::now() < time);
        if over {
            let any_left = if grace_ends.is_some() { children.terminate() } else { !children.kill().is_empty() };
            if !any_left {
                return Ok(verdict.status());
            }
        }
        signals.sleep(None, if over { grace_ends } else { last_words_end })?;
    }
}
