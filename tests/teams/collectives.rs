//! Collectives against their model.

use crate::common::Job;
use crate::common::kills::variable;
use crate::model::exercise;
use crate::support::copy_of;

#[test]
fn the_world_follows_the_model() {
    let seed = variable("SEED").unwrap_or(0);
    for (size, calls, most) in
        [(1, 100, 50_000), (2, 600, 100_000), (3, 400, 100_000), (5, 300, 100_000), (40, 60, 20_000)]
    {
        Job::new(size).run(|endpoint| exercise(&endpoint.world(), seed + size, calls, most).unwrap());
    }
}

#[test]
fn data_may_go_round_the_chunks_many_times() {
    for size in [2, 3, 4] {
        Job::new(size).run(|endpoint| {
            let team = if size == 3 { copy_of(&endpoint.world()) } else { endpoint.world() };
            exercise(&team, size, 120 / size, 6_000_000).unwrap();
        });
    }
}
