//! No extra copies: one request is gathered, one is built in place, and the handler keeps both.
//!
//! `cargo build --examples && cargo run -- run -n 4 target/debug/examples/keep`

const FRAME: u16 = 1;
const PIXELS: usize = 40_000;

fn main() -> pshm::Result<()> {
    let (inbox, frames) = std::sync::mpsc::channel();
    let endpoint = pshm::Endpoint::builder().on_request(FRAME, move |frame| _ = inbox.send(frame.keep())).join()?;

    let next = (endpoint.rank() + 1) % endpoint.size();
    endpoint.request(next, FRAME).gather(&[b"head", &[7; PIXELS]]).send()?;
    endpoint.request(next, FRAME).send_with(4 + PIXELS, |frame| {
        frame[..4].copy_from_slice(b"head");
        frame[4..].fill(7);
    })?;
    endpoint.flush(next)?;
    endpoint.barrier()?;

    // The handlers have returned, and the frames are still here.
    let frames = Vec::from_iter(frames.try_iter());
    assert_eq!(frames.len(), 2);
    assert_eq!(frames[0][..], frames[1][..]);
    println!("rank {} kept two frames of {} bytes from rank {}", endpoint.rank(), frames[0].len(), frames[0].source());
    Ok(())
}
