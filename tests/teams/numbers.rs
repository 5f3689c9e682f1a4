//! Every type and operator against scalar arithmetic, and the program's own operators.

use std::fmt::Debug;

use bytemuck::{Pod, bytes_of, cast_slice, pod_read_unaligned};
use pshm::half::{bf16, f16};
use pshm::{Error, Fold, Number, Operator::*, Team};

use crate::assert_fails;
use crate::common::{Job, payload};
use crate::support::{assert_works, copy_of};

const RANKS: usize = 3;

type Scalar<T> = fn(T, T) -> T;

/// Every combination of the special values over the ranks, and then arbitrary bits.
fn values<T: Pod>(rank: usize, special: &[T], count: usize) -> Vec<T> {
    let combined = (0..special.len().pow(RANKS as u32))
        .map(|index| special[index / special.len().pow(rank as u32) % special.len()]);
    let bytes = payload(rank, count * size_of::<T>());
    combined.chain(bytes.chunks(size_of::<T>()).map(pod_read_unaligned)).take(count).collect()
}

/// Reduces `count` values in one call, and some of them a few at a time.
fn check<T: Pod + Debug>(
    team: &Team<'_>,
    (special, count): (&[T], usize),
    operator: impl Fold<T> + Copy,
    scalar: impl Fn(T, T) -> T,
) {
    let all = Vec::from_iter((0..team.size()).map(|rank| values(rank, special, count)));
    let column = |index: usize| all.iter().map(move |values| values[index]);
    let expected = Vec::from_iter((0..count).map(|index| column(index).reduce(&scalar).unwrap()));
    let (mine, mut result) = (&all[team.rank()], all[team.rank()].clone());
    let compare = |start: usize, result: &[T]| {
        for (index, found) in (start..).zip(result) {
            let is_right = bytes_of(found) == bytes_of(&expected[index]);
            assert!(is_right, "{:?} gave {found:?}, not {:?}", Vec::from_iter(column(index)), expected[index]);
        }
    };
    team.all_reduce(&mut result, operator).unwrap();
    compare(0, &result);
    let (part, few) = (count / team.size(), (96 / size_of::<T>()).clamp(1, count));
    team.reduce_scatter_into(&mine[..part * team.size()], &mut result[..part], operator).unwrap();
    compare(part * team.rank(), &result[..part]);
    for start in (0..=count - few).step_by(count / 8 + 1) {
        team.all_reduce_into(&mine[start..][..few], &mut result[..few], operator).unwrap();
        compare(start, &result[..few]);
    }
}

macro_rules! integers {
    ($team:ident: $($type:ty),*) => {$(
        let special = [0, 1, 2, !0, <$type>::MIN, <$type>::MAX, <$type>::MAX / 2 + 1];
        let scalars: [(_, Scalar<$type>); 7] = [
            (Sum, <$type>::wrapping_add),
            (Product, <$type>::wrapping_mul),
            (Min, Ord::min),
            (Max, Ord::max),
            (And, |a, b| a & b),
            (Or, |a, b| a | b),
            (Xor, |a, b| a ^ b),
        ];
        scalars.into_iter().for_each(|(operator, scalar)| check(&$team, (&special, 5003), operator, scalar));
    )*};
}

#[test]
fn integers_wrap_around() {
    Job::new(RANKS).run(|endpoint| {
        let team = copy_of(&endpoint.world());
        integers!(team: u8, u16, u32, u64, usize, i8, i16, i32, i64, isize);
    });
}

/// An `f64` has over twice the digits of the narrower types, so it gives each step's rounded result.
fn check_floats<T: Number + Debug>(team: &Team<'_>, edges: [T; 5], widen: fn(T) -> f64, narrow: fn(f64) -> T) {
    let common = [0.0, 1.0, 3.0, f64::INFINITY].into_iter().chain(edges[..4].iter().map(|&edge| widen(edge)));
    let special = Vec::from_iter(common.flat_map(|value| [value, -value]).map(narrow).chain([edges[4]]));
    let scalars: [(_, Scalar<f64>); 4] = [
        (Sum, |a, b| a + b),
        (Product, |a, b| a * b),
        (Min, |a, b| std::cmp::min_by(a, b, f64::total_cmp)),
        (Max, |a, b| std::cmp::max_by(a, b, f64::total_cmp)),
    ];
    for (operator, scalar) in scalars {
        check(team, (&special, 20_011), operator, |a, b| {
            let (a, b) = (widen(a), widen(b));
            let is_nan = a.is_nan() || b.is_nan() || scalar(a, b).is_nan();
            narrow(if is_nan { f64::from_bits(0x7ff8 << 48) } else { scalar(a, b) })
        });
    }
    for operator in [And, Or, Xor] {
        assert_fails!(team.all_reduce(&mut [edges[0]], operator), Error::Misuse(_));
    }
}

macro_rules! edges {
    ($type:ty) => {
        [<$type>::MAX, <$type>::MIN_POSITIVE, <$type>::EPSILON, <$type>::from_bits(1), <$type>::from_bits(!0)]
    };
}

#[test]
fn floats_round_each_step_and_give_one_nan() {
    Job::new(RANKS).run(|endpoint| {
        let team = copy_of(&endpoint.world());
        check_floats(&team, edges!(f64), |value| value, |value| value);
        check_floats(&team, edges!(f32), f64::from, |value| value as f32);
        check_floats(&team, edges!(f16), f16::to_f64, |value| f16::from_f32(value as f32));
        check_floats(&team, edges!(bf16), bf16::to_f64, |value| bf16::from_f32(value as f32));
        assert_works(&team);
    });
}

fn check_size<const SIZE: usize>(team: &Team<'_>) {
    // Neither commutative nor associative, and each byte depends on another, so that a cut in a value shows.
    let stir = |a: [u8; SIZE], b: [u8; SIZE]| std::array::from_fn(|at| a[(at + 1) % SIZE].wrapping_mul(3) ^ b[at]);
    let stir = move |a: Bytes<SIZE>, b: Bytes<SIZE>| Bytes(stir(a.0, b.0));
    for count in [1, team.size(), 33_000 / SIZE, 400_000 / SIZE] {
        check(team, (&[], count), stir, stir);
    }
}

#[derive(Debug, Clone, Copy)]
#[repr(transparent)]
struct Bytes<const SIZE: usize>([u8; SIZE]);

#[allow(unsafe_code, reason = "bytemuck knows only some lengths of arrays")]
// SAFETY: it is only bytes.
unsafe impl<const SIZE: usize> bytemuck::Zeroable for Bytes<SIZE> {}
#[allow(unsafe_code, reason = "as above")]
// SAFETY: as above.
unsafe impl<const SIZE: usize> Pod for Bytes<SIZE> {}

#[derive(Debug, Clone, Copy, bytemuck::Pod, bytemuck::Zeroable)]
#[repr(C, align(512))]
struct Aligned([u64; 64]);

#[test]
fn values_of_any_size_up_to_the_limit_are_never_cut() {
    for size in [1, 2, 5] {
        Job::new(size).run(|endpoint| {
            let team = copy_of(&endpoint.world());
            for check in [check_size::<3>, check_size::<7>, check_size::<96>, check_size::<97>, check_size::<511>] {
                check(&team);
            }
            let add = |a: Aligned, b: Aligned| Aligned(std::array::from_fn(|at| a.0[63 - at].wrapping_add(b.0[at])));
            check(&team, (&[], 301), add, add);
            team.all_reduce(&mut [(); 5], |(), ()| ()).unwrap();
            let mut large = [Bytes([1; 513])];
            assert_fails!(team.all_reduce(&mut large, |a, _| a), Error::TooLarge { value: 513, limit: 512, .. });
            assert_eq!(cast_slice::<_, u8>(&large), [1; 513]);
            assert_works(&team);
        });
    }
}
