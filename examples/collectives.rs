//! Broadcast and exchange: the ranks share the work of a sum, and all learn the result.
//!
//! `cargo build --examples && cargo run -- run -n 4 target/debug/examples/collectives`

const COUNT: u64 = 100_000;

fn main() -> pshm::Result<()> {
    let endpoint = pshm::Endpoint::join()?;
    let (rank, size) = (endpoint.rank(), endpoint.size());

    let mut numbers: Vec<u64> = if rank == 0 { (1..=COUNT).collect() } else { vec![0; COUNT as usize] };
    endpoint.broadcast(0, &mut numbers)?;

    let my_part: u64 = numbers.iter().skip(rank).step_by(size).sum();
    let total: u64 = endpoint.exchange(&my_part)?.iter().sum();
    assert_eq!(total, COUNT * (COUNT + 1) / 2);
    println!("rank {rank} added {my_part} of {total}");

    endpoint.barrier()
}
