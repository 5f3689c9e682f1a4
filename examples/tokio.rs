//! An event loop: one tokio thread serves pshm, a timer and a socket, and sleeps in between.
//!
//! Each tick writes a number to the socket. Each number read from it goes to the next rank to be squared.
//!
//! `cargo build --examples && cargo run -- run -n 4 target/debug/examples/tokio`

use std::collections::VecDeque;
use std::sync::Arc;
use std::sync::atomic::{AtomicU32, Ordering::Relaxed};
use std::time::Duration;

use pshm::{Deadline, Endpoint, Error};
use tokio::io::{Interest, unix::AsyncFd};
use tokio::net::UnixDatagram;

const SQUARE: u16 = 1;
const ANSWER: u16 = 2;
const QUESTIONS: u32 = 20;
static ANSWERS: AtomicU32 = AtomicU32::new(0);

#[tokio::main(flavor = "current_thread")]
async fn main() -> Result<(), Box<dyn std::error::Error>> {
    let builder = Endpoint::builder()
        .on_request(SQUARE, |request| {
            let number = request.args()[0];
            request.reply(ANSWER).args(&[number * number]).send()
        })
        .on_reply(ANSWER, |reply| assert_eq!(reply.args(), [ANSWERS.fetch_add(1, Relaxed).pow(2)]));
    let endpoint = Arc::new(builder.join()?);
    let next = (endpoint.rank() + 1) % endpoint.size();

    #[allow(unsafe_code)]
    // SAFETY: an `Events` owns its descriptor, which stays the same until it is dropped.
    let events = unsafe { AsyncFd::register_with_interest(endpoint.events()?, Interest::READABLE) }?;
    let mut timer = tokio::time::interval(Duration::from_millis(5));
    let (writer, reader) = UnixDatagram::pair()?;
    let (mut ticks, mut rounds, mut datagram, mut unsent) = (0, 0, [0; 4], VecDeque::new());

    while ANSWERS.load(Relaxed) < QUESTIONS {
        tokio::select! {
            // The tick waits for the socket inside its branch, so that a full socket blocks no other.
            sent = async { timer.tick().await; writer.send(&u32::to_ne_bytes(ticks)).await }, if ticks < QUESTIONS => {
                sent?;
                ticks += 1;
            }
            received = reader.recv(&mut datagram) => {
                received?;
                unsent.push_back(u32::from_ne_bytes(datagram));
            }
            ready = events.readable() => {
                ready?.clear_ready();
                events.get_ref().clear()?;
                endpoint.poll()?;
                if endpoint.status(next)? != pshm::Status::Alive {
                    return Err(format!("rank {next} has gone").into());
                }
                rounds += 1;
            }
        }
        while let Some(&number) = unsent.front() {
            match endpoint.request(next, SQUARE).args(&[number]).send_by(Deadline::NOW) {
                // The descriptor becomes readable when there is room.
                Err(Error::WouldBlock) => break,
                sent => sent?,
            }
            unsent.pop_front();
        }
    }
    // A request and a reply for each question, and a few rounds for each of those. Spinning would make thousands.
    assert!(rounds <= 2 * QUESTIONS * 5, "{rounds} rounds");
    println!("rank {} got {QUESTIONS} answers from rank {next} in {rounds} rounds", endpoint.rank());

    // Another rank may still be asking. The barrier answers it while it waits.
    Ok(endpoint.barrier()?)
}
