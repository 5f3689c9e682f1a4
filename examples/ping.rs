//! Active messages: each rank asks the next to square some numbers.
//!
//! `cargo build --examples && cargo run -- run -n 4 target/debug/examples/ping`

use std::sync::Arc;
use std::sync::atomic::{AtomicU32, Ordering::Relaxed};

const SQUARE: u16 = 1;
const ANSWER: u16 = 2;
const QUESTIONS: u32 = 1000;

fn main() -> pshm::Result<()> {
    let answers = Arc::new(AtomicU32::new(0));
    let counter = Arc::clone(&answers);
    let endpoint = pshm::Endpoint::builder()
        .on_request(SQUARE, |request| {
            let number = request.args()[0];
            request.reply(ANSWER).args(&[number * number]).send()
        })
        .on_reply(ANSWER, move |reply| {
            // Replies come in the order of their requests.
            let number = counter.fetch_add(1, Relaxed);
            assert_eq!(reply.args(), [number * number]);
        })
        .join()?;

    let next = (endpoint.rank() + 1) % endpoint.size();
    for number in 0..QUESTIONS {
        endpoint.request(next, SQUARE).args(&[number]).send()?;
    }
    endpoint.wait_until(|| answers.load(Relaxed) == QUESTIONS)?;
    println!("rank {} got {QUESTIONS} answers from rank {next}", endpoint.rank());

    // Another rank may still be asking. The barrier answers it while it waits.
    endpoint.barrier()
}
