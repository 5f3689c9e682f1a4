//! The launcher's loop: forward signals, reap and restart ranks, end what is left.

use std::time::{Duration, Instant};

use super::children::{Children, Exit};
use super::error::Error;
use super::output::Output;
use super::restart::Restarts;
use super::signals::{GRACE, Signals};
use super::verdict::Verdict;

/// A rank leaves the job before it prints its error, so a peer that misses it may fail first.
const LAST_WORDS: Duration = Duration::from_millis(200);

/// Returns the job's status.
pub fn until_all_have_gone(
    children: &mut Children,
    signals: &mut Signals,
    output: &Output,
    mut restarts: Restarts,
    keep_going: bool,
) -> Result<u8, Error> {
    let mut verdict = Verdict::default();
    let mut cause_named = false;
    let mut failed_at = None;
    let mut kill_at = None;
    loop {
        forward(signals, children, &mut restarts)?;
        while let Some(exit) = children.reap() {
            if !verdict.has_failed() && restart(exit, children, signals, output, &mut restarts)? {
                continue;
            }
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

fn forward(signals: &mut Signals, children: &Children, restarts: &mut Restarts) -> Result<(), Error> {
    signals.collect(usize::MAX)?;
    while let Some(signal) = signals.pop() {
        restarts.note(&signal);
        children.forward(&signal);
    }
    Ok(())
}

/// Returns whether the rank runs again.
fn restart(
    exit: Exit,
    children: &mut Children,
    signals: &mut Signals,
    output: &Output,
    restarts: &mut Restarts,
) -> Result<bool, Error> {
    // A Ctrl-C that ended the rank may have come since the last look.
    forward(signals, children, restarts)?;
    if !restarts.cover(exit, output) || !restarts.make_room(exit, children, output) {
        return Ok(false);
    }
    // Making room takes time, and a replacement would miss a Ctrl-C from before its start.
    forward(signals, children, restarts)?;
    Ok(restarts.cover(exit, output) && restarts.replace(exit, children, output)?)
}
