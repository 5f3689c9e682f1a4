//! Long messages: each rank draws a strip of a picture straight into rank 0's window.
//!
//! `cargo build --examples && cargo run -- run -n 4 target/debug/examples/window`

use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

const STRIP_DONE: u16 = 1;
const STRIP_BYTES: usize = 1 << 20;

static BYTES_LANDED: AtomicUsize = AtomicUsize::new(0);

fn pixel(offset: usize) -> u8 {
    (offset % 251) as u8
}

fn main() -> pshm::Result<()> {
    let endpoint = pshm::Endpoint::builder()
        .on_request(STRIP_DONE, |request| {
            let strip = request.landed().expect("strips are Long messages");
            BYTES_LANDED.fetch_add(strip.len(), Relaxed);
        })
        .join()?;
    let picture_bytes = endpoint.size() * STRIP_BYTES;
    if endpoint.rank() == 0 {
        endpoint.create_window(picture_bytes)?;
    }
    // The window must exist before anyone sends to it.
    endpoint.barrier()?;

    let start = endpoint.rank() * STRIP_BYTES;
    let strip: Vec<u8> = (start..start + STRIP_BYTES).map(pixel).collect();
    endpoint.request(0, STRIP_DONE).long(start, &strip).send()?;

    if endpoint.rank() == 0 {
        endpoint.wait_until(|| BYTES_LANDED.load(Relaxed) == picture_bytes)?;
        let mut picture = vec![0; picture_bytes];
        endpoint.window(0)?.get(0, &mut picture)?;
        assert!(picture.into_iter().eq((0..picture_bytes).map(pixel)));
        println!("rank 0 has a picture of {picture_bytes} bytes");
    }
    endpoint.barrier()
}
