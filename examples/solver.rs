//! Solves Poisson's equation by conjugate gradients on a 2-D grid of ranks, and outlives a rank's death.
//!
//! `pshm run -n 4 --keep-going target/debug/examples/solver 2` kills rank 2 half way. The survivors shrink their team,
//! share the grid out anew, and go on from the last checkpoint that they all know of.

use std::ops::Range;

use pshm::bytemuck::{cast_slice, cast_slice_mut};
use pshm::{Dimension, Endpoint, Error, Operator, Result, Team};

/// The unknowns along each side.
const SIDE: usize = 96;
const STEPS_PER_CHECKPOINT: u64 = 50;
const FATAL_STEP: u64 = 175;
const RESIDUAL: f64 = 1e-10;

fn main() -> Result<()> {
    let victim: Option<usize> = std::env::args().nth(1).map(|rank| rank.parse().expect("a rank to kill"));
    // The common region outlives any rank. It holds two checkpoints, so that one is always whole.
    let endpoint = Endpoint::builder().common_len(2 * SIDE * SIDE * size_of::<f64>()).join()?;
    let (mut team, mut saved_step) = (endpoint.world(), 0);
    let (steps, error) = loop {
        match solve(&endpoint, &team, &mut saved_step, victim == Some(endpoint.rank())) {
            Err(cause @ (Error::Died { .. } | Error::Revoked { .. })) => {
                (team, saved_step) = team.shrink(saved_step)?;
                if team.rank() == 0 {
                    println!("ranks {:?} go on from step {saved_step}, since {cause}", team.members());
                }
            }
            solved => break solved?,
        }
    };
    if team.rank() == 0 {
        println!("converged on {} ranks in {steps} steps, with an error of {error:.1e}", team.size());
    }
    Ok(())
}

/// Returns the last step's number, and the largest difference from the true solution.
fn solve(endpoint: &Endpoint, team: &Team<'_>, saved_step: &mut u64, is_doomed: bool) -> Result<(u64, f64)> {
    let (block, checkpoints) = (Block::of(team), endpoint.common()?);
    let (truth, mut x) = (block.map(true_solution), block.map(|_, _| 0.0));
    let (offset, shape) = block.in_checkpoint(*saved_step);
    checkpoints.get_strided(offset, cast_slice_mut(&mut x), 0, size_of::<f64>(), &shape)?;

    let mut residual = block.laplacian(team, &truth)?;
    add(&mut residual, -1.0, &block.laplacian(team, &x)?);
    let (mut direction, mut square, mut step) = (residual.clone(), dot(team, &residual, &residual)?, *saved_step);
    while square.sqrt() > RESIDUAL {
        let pushed = block.laplacian(team, &direction)?;
        let length = square / dot(team, &direction, &pushed)?;
        add(&mut x, length, &direction);
        add(&mut residual, -length, &pushed);
        let last_square = std::mem::replace(&mut square, dot(team, &residual, &residual)?);
        direction.iter_mut().zip(&residual).for_each(|(old, new)| *old = new + square / last_square * *old);

        step += 1;
        if step % STEPS_PER_CHECKPOINT == 0 {
            checkpoints.put_strided(block.in_checkpoint(step).0, cast_slice(&x), 0, size_of::<f64>(), &shape)?;
            team.barrier()?;
            *saved_step = step;
        }
        if is_doomed && step == FATAL_STEP {
            nix::sys::signal::raise(nix::sys::signal::SIGKILL).expect("a process may kill itself");
        }
    }
    let mut error = [x.iter().zip(&truth).map(|(found, truth)| (found - truth).abs()).fold(0.0, f64::max)];
    team.all_reduce(&mut error, Operator::Max)?;
    Ok((step, error[0]))
}

fn true_solution(row: usize, column: usize) -> f64 {
    ((row * row + 3 * column) as f64).sin()
}

fn add(to: &mut [f64], factor: f64, values: &[f64]) {
    to.iter_mut().zip(values).for_each(|(to, value)| *to += factor * value);
}

fn dot(team: &Team<'_>, left: &[f64], right: &[f64]) -> Result<f64> {
    let mut sum = [left.iter().zip(right).map(|(left, right)| left * right).sum()];
    team.all_reduce(&mut sum, Operator::Sum).map(|()| sum[0])
}

/// This rank's part of the grid. Its values lie row by row.
struct Block {
    rows: Range<usize>,
    columns: Range<usize>,
    /// Above, below, left and right: each one's rank, and the indices of the values that lie next to it.
    neighbours: [Option<(usize, Vec<usize>)>; 4],
}

impl Block {
    fn of(team: &Team<'_>) -> Self {
        let (rank, ranks) = (team.rank(), team.size());
        let across = (1..=ranks.isqrt()).rfind(|&across| ranks.is_multiple_of(across)).unwrap_or(1);
        let (down, row, column) = (ranks / across, rank / across, rank % across);
        let share = |index: usize, count: usize| SIDE * index / count..SIDE * (index + 1) / count;
        let (rows, columns) = (share(row, down), share(column, across));
        let (width, len) = (columns.len(), rows.len() * columns.len());
        let neighbours = [
            (row > 0).then(|| (rank - across, (0..width).collect())),
            (row + 1 < down).then(|| (rank + across, (len - width..len).collect())),
            (column > 0).then(|| (rank - 1, (0..len).step_by(width).collect())),
            (column + 1 < across).then(|| (rank + 1, (width - 1..len).step_by(width).collect())),
        ];
        Self { rows, columns, neighbours }
    }

    fn map(&self, value_at: impl Fn(usize, usize) -> f64 + Copy) -> Vec<f64> {
        self.rows.clone().flat_map(|row| self.columns.clone().map(move |column| value_at(row, column))).collect()
    }

    /// The five-point stencil, with zeros around the grid.
    fn laplacian(&self, team: &Team<'_>, values: &[f64]) -> Result<Vec<f64>> {
        let (mut receives, mut sends) = (Vec::new(), Vec::new());
        for (rank, edge) in self.neighbours.iter().flatten() {
            receives.push((edge, team.start_recv_into(*rank, 0, vec![0.0_f64; edge.len()])));
            sends.push(team.start_send(*rank, 0, Vec::from_iter(edge.iter().map(|&index| values[index]))));
        }

        // All that needs no halo is done while those travel.
        let width = self.columns.len();
        let within_block = |index: usize| {
            let left = index.checked_sub(1).filter(|_| !index.is_multiple_of(width));
            let right = Some(index + 1).filter(|right| !right.is_multiple_of(width));
            let around = [index.checked_sub(width), Some(index + width), left, right];
            4.0 * values[index] - around.into_iter().filter_map(|index| values.get(index?)).sum::<f64>()
        };
        let mut result = Vec::from_iter((0..values.len()).map(within_block));

        for (edge, receive) in receives {
            let (halo, _) = receive.wait()?;
            edge.iter().zip(halo).for_each(|(&index, value)| result[index] -= value);
        }
        sends.into_iter().try_for_each(|send| send.wait().map(drop))?;
        Ok(result)
    }

    /// Where it starts in the checkpoint of a step, which holds the whole grid, and its shape there.
    fn in_checkpoint(&self, step: u64) -> (usize, [Dimension; 2]) {
        const VALUE: usize = size_of::<f64>();
        let (half, width) = ((step / STEPS_PER_CHECKPOINT % 2) as usize, self.columns.len());
        let along = |count: usize, shared: usize, local: usize| Dimension {
            count,
            shared_stride: (shared * VALUE) as isize,
            local_stride: (local * VALUE) as isize,
        };
        let offset = ((half * SIDE + self.rows.start) * SIDE + self.columns.start) * VALUE;
        (offset, [along(width, 1, 1), along(self.rows.len(), SIDE, width)])
    }
}
