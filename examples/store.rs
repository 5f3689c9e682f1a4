//! A store: processes that know only its name each draw a ticket, and send its square to the first.
//!
//! `cargo build --examples && cargo run -- run -n 4 target/debug/examples/store`

fn main() -> pshm::Result<()> {
    // The launcher's variables only give a name and a count. No job is joined.
    let name = std::env::var("PSHM_JOB").unwrap_or_else(|_| "example".into());
    let processes = std::env::var("PSHM_SIZE").map_or(1, |size| size.parse().expect("a number"));

    // It goes with its last user. Whoever comes first constructs each object, and the others find it.
    let store = pshm::Store::options().temporary(true).open_or_create(name, 1 << 20)?;
    let tickets = store.mutex("tickets", || 0usize)?;
    let squares = store.queue::<usize>("squares", 4)?;

    let ticket = {
        let mut next = tickets.lock()?;
        *next += 1;
        *next
    };
    if ticket == 1 {
        let sum = (2..=processes).try_fold(1, |sum, _| squares.recv().map(|square| sum + square))?;
        assert_eq!(sum, (1..=processes).map(|ticket| ticket * ticket).sum());
        println!("the squares of {processes} tickets add up to {sum}");
    } else {
        squares.send(ticket * ticket)?;
    }
    Ok(())
}
