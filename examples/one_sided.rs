//! One-sided access: ranks draw tasks from a common counter, and put the results into rank 0's window.
//!
//! `cargo build --examples && cargo run -- run -n 4 target/debug/examples/one_sided`

const TASKS: u64 = 1000;
/// Rank 0's window holds the number of finished tasks, and then a word for each result.
const FINISHED: usize = 0;

fn place_of(task: u64) -> usize {
    8 + 8 * task as usize
}

fn main() -> pshm::Result<()> {
    let endpoint = pshm::Endpoint::builder().common_len(8).join()?;
    if endpoint.rank() == 0 {
        endpoint.create_window(place_of(TASKS))?;
    }
    endpoint.barrier()?;

    let results = endpoint.window(0)?;
    let (next_task, finished) = (endpoint.common()?.atomic64(0)?, results.atomic32(FINISHED)?);
    while let task @ ..TASKS = next_task.fetch_add(1) {
        results.put(place_of(task), &task.pow(2).to_ne_bytes())?;
        // Whoever sees this count also sees the put before it.
        finished.fetch_add(1);
    }
    results.wake();

    if endpoint.rank() == 0 {
        endpoint.wait_until(|| u64::from(finished.load()) == TASKS)?;
        for task in 0..TASKS {
            let mut result = [0; 8];
            results.get(place_of(task), &mut result)?;
            assert_eq!(u64::from_ne_bytes(result), task.pow(2));
        }
        println!("rank 0 has {TASKS} squares, on pages of the kind {:?}", results.pages());
    }
    endpoint.barrier()
}
