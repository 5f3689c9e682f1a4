//! Strided copies against a model that moves one byte at a time.

use proptest::collection::vec;
use proptest::prelude::*;

use super::{Dimension, SharedBytes};
use crate::Error;
use crate::os::fork::Origin;
use crate::testing::{seeded, zeroed};

const SIZE: usize = 4096;

/// Each byte's place in the shared and in the local bytes.
fn places(offset: usize, start: usize, element_len: usize, dimensions: &[Dimension]) -> Vec<[isize; 2]> {
    let first = (0..element_len).map(|byte| [(offset + byte) as isize, (start + byte) as isize]).collect();
    dimensions.iter().fold(first, |inner: Vec<_>, dimension| {
        let moved = |by| {
            let strides = [by * dimension.shared_stride, by * dimension.local_stride];
            inner.iter().map(move |[shared, local]| [shared + strides[0], local + strides[1]])
        };
        (0..dimension.count as isize).flat_map(moved).collect()
    })
}

/// Most strides continue the dimension before them, in either direction, so that many dimensions merge.
fn shape() -> impl Strategy<Value = (usize, Vec<Dimension>)> {
    let stride =
        || (prop_oneof![6 => Just(1), 2 => Just(-1), 1 => -2..3_isize], prop_oneof![3 => Just(0), 1 => -9..40_isize]);
    let count = prop_oneof![1 => Just(0), 20 => 1..5_usize];
    (prop_oneof![0..10_usize, 0..80_usize], vec((count, stride(), stride()), 0..5)).prop_map(|(len, choices)| {
        let mut spans = [len as isize; 2];
        let dimensions = choices.into_iter().map(|(count, shared, local)| {
            let strides = [spans[0] * shared.0 + shared.1, spans[1] * local.0 + local.1];
            spans = strides.map(|stride| stride.abs() * count as isize);
            Dimension { count, shared_stride: strides[0], local_stride: strides[1] }
        });
        (len, dimensions.collect())
    })
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 5000, ..seeded() })]

    #[test]
    fn a_strided_copy_moves_what_the_model_moves(
        (len, dimensions) in shape().prop_flat_map(|(len, dimensions)| (Just(len), Just(dimensions).prop_shuffle())),
        offset in 0..SIZE + 9,
        start in 0..SIZE + 9,
        is_put: bool,
    ) {
        let before = [251, 241].map(|period| Vec::from_iter((0..SIZE).map(|at| (at % period) as u8)));
        let (window, mut after) = (SharedBytes::new(zeroed(SIZE), Origin::here()), before.clone());
        window.put(0, &before[0]).unwrap();
        let result = match is_put {
            true => window.put_strided(offset, &after[1], start, len, &dimensions),
            false => window.get_strided(offset, &mut after[1], start, len, &dimensions),
        };
        window.get(0, &mut after[0]).unwrap();

        let (to, from) = if is_put { (0, 1) } else { (1, 0) };
        let places = places(offset, start, len, &dimensions);
        let targets = || places.iter().map(|place| place[to]);
        let span = targets().max().zip(targets().min()).map_or(0, |(last, first)| last - first + 1);
        let mut candidates = vec![Vec::new(); SIZE];
        if places.as_flattened().iter().any(|at| !(0..SIZE as isize).contains(at)) {
            prop_assert!(matches!(result, Err(Error::OutOfRange { .. })), "{result:?}");
        } else if places.len() > span as usize {
            prop_assert!(matches!(result, Err(Error::Misuse(_))), "{result:?}");
        } else {
            prop_assert_eq!(result, Ok(()));
            places.iter().for_each(|place| candidates[place[to] as usize].push(before[from][place[from] as usize]));
        }
        prop_assert!(after[from] == before[from]);
        for (at, (byte, candidates)) in after[to].iter().zip(candidates).enumerate() {
            prop_assert!(candidates.contains(byte) || candidates.is_empty() && *byte == before[to][at], "byte {at}");
        }
    }
}
