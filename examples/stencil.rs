//! Halo exchange: heat spreads over a plate whose rows the ranks share out, and rank 0 checks it against a serial run.
//!
//! `cargo build --examples && cargo run -- run -n 4 target/debug/examples/stencil`

use std::ops::Range;

use pshm::Endpoint;
use pshm::bytemuck::{cast_slice, cast_slice_mut};

const ROWS: usize = 61;
const COLUMNS: usize = 32;
const STEPS: usize = 200;

/// A row, between two cells of the plate's rim, which stays at 0.
type Row = [f64; COLUMNS + 2];
const COLD: Row = [0.0; COLUMNS + 2];

/// Some rows as they start, between two halo rows.
fn strip(rows: Range<usize>) -> Vec<Row> {
    let mut strip = vec![COLD; rows.len() + 2];
    for (cells, row) in strip[1..].iter_mut().zip(rows) {
        (1..=COLUMNS).for_each(|column| cells[column] = (row * column % 17) as f64);
    }
    strip
}

/// Gives each cell the mean of its four neighbours.
fn relax(strip: &mut [Row]) {
    let old = strip.to_vec();
    for row in 1..old.len() - 1 {
        for column in 1..=COLUMNS {
            let sum = old[row - 1][column] + old[row + 1][column] + old[row][column - 1] + old[row][column + 1];
            strip[row][column] = sum / 4.0;
        }
    }
}

fn main() -> pshm::Result<()> {
    let endpoint = Endpoint::join()?;
    let rank = endpoint.rank();
    // Ranks beyond the number of rows have nothing to do.
    let workers = endpoint.size().min(ROWS);
    if rank >= workers {
        return endpoint.barrier();
    }
    let rows_of = |rank: usize| rank * ROWS / workers..(rank + 1) * ROWS / workers;
    let (mut mine, last) = (strip(rows_of(rank)), rows_of(rank).len());

    // Each neighbour, with the row that it needs and the halo row that it fills.
    let above = rank.checked_sub(1).map(|above| (above, 1, 0));
    let below = (rank + 1 < workers).then_some((rank + 1, last, last + 1));
    for _ in 0..STEPS {
        // Both sides can send first, since a row is short enough not to wait for its receiver.
        for (neighbour, edge, _) in above.into_iter().chain(below) {
            endpoint.send(neighbour, cast_slice(&mine[edge]))?;
        }
        for (neighbour, _, halo) in above.into_iter().chain(below) {
            endpoint.recv_into(neighbour, cast_slice_mut(&mut mine[halo]))?;
        }
        relax(&mut mine);
    }

    endpoint.send(0, cast_slice(mine[1..=last].as_flattened()))?;
    if rank == 0 {
        let mut plate = vec![COLD; ROWS];
        for from in 0..workers {
            endpoint.recv_into(from, cast_slice_mut(plate[rows_of(from)].as_flattened_mut()))?;
        }
        let mut serial = strip(0..ROWS);
        (0..STEPS).for_each(|_| relax(&mut serial));
        assert!(plate == serial[1..=ROWS], "the result differs from the serial run's");
        let heat: f64 = plate.as_flattened().iter().sum();
        println!("{ROWS} by {COLUMNS} cells after {STEPS} steps, as in a serial run, have the heat {heat}");
    }
    endpoint.barrier()
}
