//! Sending without waiting: each rank queues more requests than fit, then flushes.
//!
//! `cargo build --examples && cargo run -- run -n 4 target/debug/examples/pending`

use std::sync::atomic::{AtomicU32, Ordering::Relaxed};

const NOTE: u16 = 1;
const NOTES: u32 = 500;

static SENT: AtomicU32 = AtomicU32::new(0);
static HANDLED: AtomicU32 = AtomicU32::new(0);

fn main() -> pshm::Result<()> {
    let endpoint = pshm::Endpoint::builder()
        .queue_depth(16)
        .on_request(NOTE, |note| assert_eq!(note.args(), [HANDLED.fetch_add(1, Relaxed)]))
        .join()?;

    let next = (endpoint.rank() + 1) % endpoint.size();
    for number in 0..NOTES {
        endpoint.request(next, NOTE).args(&[number]).enqueue(|result| {
            result.expect("the next rank has gone");
            SENT.fetch_add(1, Relaxed);
        })?;
    }
    println!("rank {} has {} notes waiting for room", endpoint.rank(), endpoint.counters(next)?.pending);

    endpoint.flush(next)?;
    assert_eq!(SENT.load(Relaxed), NOTES);
    // Once every rank has flushed, no message is on its way.
    endpoint.barrier()?;
    assert_eq!(HANDLED.load(Relaxed), NOTES);
    Ok(())
}
