//! Plain messages: a list goes round the ranks, and each adds its number.
//!
//! `cargo build --examples && cargo run -- run -n 4 target/debug/examples/ring`

fn main() -> pshm::Result<()> {
    let endpoint = pshm::Endpoint::join()?;
    let (rank, size) = (endpoint.rank(), endpoint.size());
    let (previous, next) = ((rank + size - 1) % size, (rank + 1) % size);

    if rank == 0 {
        endpoint.send(next, b"0")?;
    }
    // The message is borrowed from shared memory until it is dropped.
    let list = endpoint.recv_from(previous)?;
    if rank == 0 {
        let expected = (0..size).map(|rank| rank.to_string()).collect::<Vec<_>>().join(" ");
        assert_eq!(&*list, expected.as_bytes());
        println!("the list went through ranks {expected}");
    } else {
        // Building the next message in place saves a copy.
        let mine = format!(" {rank}");
        let mut longer = endpoint.reserve(next, list.len() + mine.len())?;
        longer[..list.len()].copy_from_slice(&list);
        longer[list.len()..].copy_from_slice(mine.as_bytes());
        longer.commit();
    }
    endpoint.barrier()
}
