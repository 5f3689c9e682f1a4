//! Seeded collectives, and a simple model of what each must give.

use std::hash::Hash;

use pshm::{Operation, Operator, Result, Team};

use crate::common::kills::draw;

#[derive(Debug, Clone, Copy)]
enum Kind {
    Barrier,
    Broadcast,
    Exchange,
    Gather,
    Scatter,
    AllToAll,
    Reduce,
    AllReduce,
    ReduceScatter,
}
use Kind::*;

const KINDS: [Kind; 9] = [Barrier, Broadcast, Exchange, Gather, Scatter, AllToAll, Reduce, AllReduce, ReduceScatter];

/// One collective, which every member derives from the same key.
#[derive(Debug, Clone)]
pub struct Call {
    seed: usize,
    kind: Kind,
    ranks: usize,
    root: usize,
    count: usize,
    is_uneven: bool,
    is_commutative: bool,
}

/// What a started call gives: the buffer with its result.
pub enum Started<'a> {
    Nothing(Operation<'a, ()>),
    One(Operation<'a, Vec<u32>>),
    Two(Operation<'a, (Vec<u32>, Vec<u32>)>),
}

impl Started<'_> {
    pub fn wait(self) -> Result<Vec<u32>> {
        match self {
            Self::Nothing(operation) => operation.wait().map(|()| Vec::new()),
            Self::One(operation) => operation.wait(),
            Self::Two(operation) => operation.wait().map(|(_, result)| result),
        }
    }
}

/// Neither commutative nor associative, so that any other order shows.
fn stir(so_far: u32, next: u32) -> u32 {
    so_far.rotate_left(5).wrapping_mul(31).wrapping_add(next)
}

/// Runs a reduction with the call's operator.
macro_rules! reducing {
    ($call:ident, $team:ident.$method:ident($($argument:expr),*)) => {
        if $call.is_commutative { $team.$method($($argument,)* Operator::Sum) } else { $team.$method($($argument,)* stir) }
    };
}

impl Call {
    /// No buffer has many more than `most` values.
    pub fn new(key: impl Hash + Copy, ranks: usize, most: usize) -> Self {
        let pick = |what: &str, limit| draw((key, what), limit);
        let kind = KINDS[pick("kind", KINDS.len())];
        let most = if matches!(kind, Broadcast | Reduce | AllReduce) { most } else { most / ranks };
        // A slot holds 24 values, and a chunk 8,192.
        let count = match pick("scale", 8) {
            0 | 1 => pick("count", 27),
            2 => 8192 * (1 + pick("chunks", 3)) - 18 + pick("count", 20),
            3 => pick("count", most),
            _ => pick("count", (most >> pick("shift", 16)) + 1),
        };
        let (is_uneven, is_commutative) = (pick("uneven", 2) == 0, pick("operator", 2) == 0);
        Self { seed: pick("seed", 1 << 30), kind, ranks, root: pick("root", ranks), count, is_uneven, is_commutative }
    }

    /// How many values one rank has for another.
    fn length(&self, from: usize, to: usize) -> usize {
        let is_uneven = self.is_uneven && matches!(self.kind, Gather | Scatter | AllToAll);
        if is_uneven { [0, self.count, self.count / 7, 1][draw((self.seed, from, to), 4)] } else { self.count }
    }

    fn part(&self, from: usize, to: usize) -> Vec<u32> {
        let first = draw((self.seed, from, to, "values"), 1 << 32) as u32;
        (0..self.length(from, to) as u32).map(|index| first.wrapping_add(index).wrapping_mul(0x9e37_79b1)).collect()
    }

    fn parts_from(&self, from: usize) -> Vec<u32> {
        (0..self.ranks).flat_map(|to| self.part(from, to)).collect()
    }

    fn parts_for(&self, to: usize) -> Vec<u32> {
        (0..self.ranks).flat_map(|from| self.part(from, to)).collect()
    }

    fn folded(&self, to: usize) -> Vec<u32> {
        let combine = if self.is_commutative { u32::wrapping_add } else { stir };
        let fold =
            |so_far: Vec<u32>, next: Vec<u32>| so_far.into_iter().zip(next).map(|(a, b)| combine(a, b)).collect();
        (0..self.ranks).map(|from| self.part(from, to)).reduce(fold).unwrap()
    }

    /// Each rank chooses for itself.
    fn is_in_place(&self, rank: usize) -> bool {
        matches!(self.kind, Broadcast) || (self.kind as u8 >= Reduce as u8 && draw((self.seed, rank, "place"), 2) == 0)
    }

    fn input(&self, rank: usize) -> Vec<u32> {
        match self.kind {
            Barrier => Vec::new(),
            Scatter if rank != self.root => Vec::new(),
            Broadcast | Exchange | Gather | Reduce | AllReduce => self.part(rank, self.root),
            Scatter | AllToAll | ReduceScatter => self.parts_from(rank),
        }
    }

    /// What the buffer of the result must hold afterwards.
    fn expected(&self, rank: usize) -> Vec<u32> {
        match self.kind {
            Reduce if rank != self.root && self.is_in_place(rank) => self.input(rank),
            Gather | Reduce if rank != self.root => Vec::new(),
            Barrier => Vec::new(),
            Broadcast => self.part(self.root, self.root),
            Exchange | Gather => self.parts_for(self.root),
            Scatter => self.part(self.root, rank),
            AllToAll => self.parts_for(rank),
            Reduce | AllReduce => self.folded(self.root),
            ReduceScatter if self.is_in_place(rank) => {
                (0..self.ranks).flat_map(|to| if to == rank { self.folded(to) } else { self.part(rank, to) }).collect()
            }
            ReduceScatter => self.folded(rank),
        }
    }

    /// The input, room for a result that is apart from it, and the lengths of what is sent and received.
    fn arguments(&self, rank: usize) -> (Vec<u32>, Vec<u32>, Option<[Vec<usize>; 2]>) {
        let sent = (0..self.ranks).map(|to| self.length(rank, to)).collect();
        let received = (0..self.ranks).map(|from| self.length(from, rank)).collect();
        // A rank may give lengths where another needs none.
        let has_lengths = self.is_uneven || draw((self.seed, rank, "lengths"), 4) == 0;
        (self.input(rank), vec![7; self.expected(rank).len()], has_lengths.then_some([sent, received]))
    }

    pub fn make(&self, team: &Team<'_>) -> Result<Vec<u32>> {
        let ((mut input, mut result, lengths), root) = (self.arguments(team.rank()), self.root);
        let (sent, received) = lengths.as_ref().map(|[sent, received]| (&sent[..], &received[..])).unzip();
        match (self.kind, self.is_in_place(team.rank())) {
            (Barrier, _) => team.barrier(),
            (Broadcast, _) => team.broadcast(root, &mut input),
            (Exchange, _) => team.exchange_into(&input, &mut result),
            (Gather, _) => team.gather(root, &input, &mut result, received),
            (Scatter, _) => team.scatter(root, &input, &mut result, sent),
            (AllToAll, _) => team.all_to_all(&input, &mut result, sent.zip(received)),
            (Reduce, true) => reducing!(self, team.reduce(root, &mut input)),
            (Reduce, false) => reducing!(self, team.reduce_into(root, &input, &mut result)),
            (AllReduce, true) => reducing!(self, team.all_reduce(&mut input)),
            (AllReduce, false) => reducing!(self, team.all_reduce_into(&input, &mut result)),
            (ReduceScatter, true) => reducing!(self, team.reduce_scatter(&mut input)),
            (ReduceScatter, false) => reducing!(self, team.reduce_scatter_into(&input, &mut result)),
        }?;
        Ok(if self.is_in_place(team.rank()) { input } else { result })
    }

    pub fn start<'a>(&self, team: &Team<'a>) -> Started<'a> {
        use Started::*;
        let ((input, result, lengths), root) = (self.arguments(team.rank()), self.root);
        let (sent, received) = lengths.as_ref().map(|[sent, received]| (&sent[..], &received[..])).unzip();
        match (self.kind, self.is_in_place(team.rank())) {
            (Barrier, _) => Nothing(team.start_barrier()),
            (Broadcast, _) => One(team.start_broadcast(root, input)),
            (Exchange, _) => Two(team.start_exchange_into(input, result)),
            (Gather, _) => Two(team.start_gather(root, input, result, received)),
            (Scatter, _) => Two(team.start_scatter(root, input, result, sent)),
            (AllToAll, _) => Two(team.start_all_to_all(input, result, sent.zip(received))),
            (Reduce, true) => One(reducing!(self, team.start_reduce(root, input))),
            (Reduce, false) => Two(reducing!(self, team.start_reduce_into(root, input, result))),
            (AllReduce, true) => One(reducing!(self, team.start_all_reduce(input))),
            (AllReduce, false) => Two(reducing!(self, team.start_all_reduce_into(input, result))),
            (ReduceScatter, true) => One(reducing!(self, team.start_reduce_scatter(input))),
            (ReduceScatter, false) => Two(reducing!(self, team.start_reduce_scatter_into(input, result))),
        }
    }

    #[track_caller]
    pub fn check(&self, rank: usize, result: &[u32]) {
        let expected = self.expected(rank);
        let first_wrong = expected.iter().zip(result).position(|(expected, found)| expected != found);
        assert_eq!((result.len(), first_wrong), (expected.len(), None), "at rank {rank} of {self:?}");
    }
}

/// Makes seeded collectives until one fails. Each rank blocks in some, and starts others, several at a time.
pub fn exercise(team: &Team<'_>, seed: usize, calls: usize, most: usize) -> Result<()> {
    let (rank, mut started) = (team.rank(), Vec::new());
    for number in 0..calls {
        let call = Call::new((seed, number), team.size(), most);
        match draw((seed, number, rank, "form"), 8) {
            0..4 => call.check(rank, &call.make(team)?),
            _ => started.push((call.start(team), call)),
        }
        while number + 1 == calls || draw((seed, number, rank, started.len()), 3) == 0 {
            let Some(last) = started.len().checked_sub(1) else { break };
            let (operation, call) = started.swap_remove(draw((seed, number, "which"), last + 1));
            call.check(rank, &operation.wait()?);
        }
    }
    Ok(())
}
