//! Long messages: rank 0 sends the last rank one in chunks, one directly and one as a shared buffer.
//!
//! `cargo build --examples && cargo run -- run -n 2 target/debug/examples/large`

const MIB: usize = 1 << 20;

fn main() -> pshm::Result<()> {
    // Where the kernel denies direct reads, chunks take their place.
    let endpoint = pshm::Endpoint::builder().direct_threshold(4 * MIB).join()?;
    let (last, lengths) = (endpoint.size() - 1, [MIB, 8 * MIB]);

    if endpoint.rank() == 0 {
        for len in lengths {
            endpoint.send(last, &vec![7; len])?;
        }
        let mut buffer = endpoint.create_buffer(16 * MIB)?;
        buffer.fill(7);
        endpoint.send_buffer(last, buffer)?;
    }
    if endpoint.rank() == last {
        let mut bytes = vec![0; 8 * MIB];
        for len in lengths {
            assert_eq!(endpoint.recv_into(0, &mut bytes)?, len);
            assert!(bytes[..len].iter().all(|&byte| byte == 7));
            println!("{len} bytes: {:?}", endpoint.way_from(0, len)?);
        }
        let buffer = endpoint.recv_from(0)?.into_buffer().expect("a shared buffer comes last");
        assert!(buffer.iter().all(|&byte| byte == 7));
        println!("{} bytes: handed over", buffer.len());
        println!("{:?}\n{:?}", endpoint.counters(0)?, endpoint.limits());
    }
    endpoint.barrier()
}
