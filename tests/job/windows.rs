//! Atomics, strides, waking, the common region and sparse windows.

use std::fs;

use pshm::bytemuck::{cast_slice, cast_slice_mut};
use pshm::{Dimension, Endpoint, Error, MAX_DIMENSIONS};

use crate::assert_fails;
use crate::common::inspect::{descriptors, is_asleep, threads};
use crate::common::{Job, check, payload};

#[test]
fn each_atomic_operation_changes_its_own_word_alone() {
    Job::new(1).run(|endpoint| {
        let window = endpoint.create_window(24).unwrap();
        macro_rules! operate {
            ($word:expr) => {{
                let word = $word.unwrap();
                word.store(12);
                let old = [word.fetch_add(3), word.fetch_sub(1), word.fetch_and(7), word.fetch_or(3)];
                assert_eq!(old, [12, 15, 14, 6]);
                assert_eq!([word.fetch_xor(9), word.fetch_min(5), word.fetch_max(8), word.swap(1)], [7, 14, 5, 8]);
                assert_eq!([word.compare_exchange(2, 9), word.compare_exchange(1, 0)], [Err(1), Ok(1)]);
                assert_eq!((word.fetch_sub(1), word.load()), (0, !0));
            }};
        }
        operate!(window.atomic64(0));
        operate!(window.atomic32(12));
        let mut bytes = [1; 24];
        window.get(0, &mut bytes).unwrap();
        assert_eq!(bytes, [255, 255, 0, 255, 0, 0].map(|byte| [byte; 4]).as_flattened());
    });
}

#[test]
fn an_atomic_must_be_aligned_and_inside() {
    Job::new(1).run(|endpoint| {
        let window = endpoint.create_window(12).unwrap();
        window.atomic32(8).unwrap();
        assert_fails!(window.atomic32(2), Error::Misaligned { offset: 2, size: 4, .. });
        assert_fails!(window.atomic64(4), Error::Misaligned { offset: 4, size: 8, .. });
        assert_fails!(window.atomic32(12), Error::OutOfRange { .. });
        assert_fails!(window.atomic64(8), Error::OutOfRange { .. });
        assert_fails!(window.atomic64(usize::MAX - 7), Error::OutOfRange { .. });
    });
}

#[test]
fn ranks_count_together_in_the_common_region() {
    Job::new(4).run_unjoined(|| {
        let endpoint = Endpoint::builder().common_len(12).join().unwrap();
        let common = endpoint.common().unwrap();
        let (wide, narrow) = (common.atomic64(0).unwrap(), common.atomic32(8).unwrap());
        for _ in 0..100_000 {
            wide.fetch_add(1 << 20);
            narrow.fetch_add(1);
        }
        common.wake();
        endpoint.wait_until(|| narrow.load() == 400_000).unwrap();
        assert_eq!((common.len(), wide.load()), (12, 400_000 << 20));
        endpoint.barrier().unwrap();
    });
}

#[test]
fn ranks_add_floats_together() {
    const ADDS: usize = 50_000;
    Job::new(4).run_unjoined(|| {
        let endpoint = Endpoint::builder().common_len(12).join().unwrap();
        let common = endpoint.common().unwrap();
        let (wide, narrow) = (common.atomic64(0).unwrap(), common.atomic32(8).unwrap());
        let mut seen = [0.0; 2];
        for _ in 0..ADDS {
            seen[0] += wide.fetch_add_f64(1.0);
            seen[1] -= f64::from(narrow.fetch_add_f32(-1.0));
        }
        // Each number below the total was the old value once.
        let (seen, total) = (endpoint.exchange(&seen).unwrap(), (4 * ADDS) as f64);
        assert_eq!(
            [0, 1].map(|word| seen.iter().map(|sums| sums[word]).sum::<f64>()),
            [total * (total - 1.0) / 2.0; 2]
        );
        assert_eq!((f64::from_bits(wide.load()), f32::from_bits(narrow.load())), (total, -total as f32));
        endpoint.barrier().unwrap();

        wide.fetch_add_f64(f64::NAN);
        narrow.fetch_add_f32(f32::NAN);
        assert!(wide.fetch_add_f64(1.0).is_nan() && narrow.fetch_add_f32(1.0).is_nan());
    });
}

#[test]
fn ranks_put_their_columns_side_by_side() {
    Job::new(3).run_unjoined(|| {
        let endpoint = Endpoint::builder().common_len(100 * 24).join().unwrap();
        let (common, rank) = (endpoint.common().unwrap(), endpoint.rank());
        let own: [[u64; 2]; 100] = std::array::from_fn(|row| [0, (3 * row + rank) as u64]);
        let down = Dimension { count: 100, shared_stride: 24, local_stride: 16 };
        common.put_strided(8 * rank, cast_slice(&own), 8, 8, &[down]).unwrap();
        endpoint.barrier().unwrap();

        let mut all = [0_u64; 300];
        let backwards = Dimension { count: 300, shared_stride: -8, local_stride: 8 };
        common.get_strided(299 * 8, cast_slice_mut(&mut all), 0, 8, &[backwards]).unwrap();
        assert!(all.into_iter().eq((0..300).rev()));
    });
}

#[test]
fn extreme_strides_and_counts_are_checked() {
    Job::new(1).run(|endpoint| {
        let window = endpoint.create_window(64).unwrap();
        let along = |count, shared_stride, local_stride| Dimension { count, shared_stride, local_stride };
        let both = |len, dimensions: &[Dimension]| {
            [
                window.put_strided(8, &[0; 64], 8, len, dimensions),
                window.get_strided(8, &mut [0; 64], 8, len, dimensions),
            ]
        };
        for (count, stride) in [(2, isize::MAX), (2, isize::MIN), (3, isize::MIN), (1 << 61 | 1, 8), (usize::MAX, -1)] {
            for result in [both(1, &[along(count, stride, 1)]), both(1, &[along(count, 1, stride)])].concat() {
                assert_fails!(result, Error::OutOfRange { .. });
            }
        }
        for result in [both(1, &[along(1 << 50, 0, 0)]), both(1, &[along(1 << 32, 0, 0); 2])].concat() {
            assert_fails!(result, Error::Misuse(_));
        }
        for result in both(usize::MAX, &[]) {
            assert_fails!(result, Error::OutOfRange { .. });
        }
        for result in both(1, &[along(1, 0, 0); MAX_DIMENSIONS + 1]) {
            assert_fails!(result, Error::TooLarge { .. });
        }
        assert_eq!(both(1, &[along(1, isize::MIN, isize::MIN); MAX_DIMENSIONS]), [Ok(()), Ok(())]);
        assert_eq!(both(8, &[along(usize::MAX, 8, 8), along(0, 8, 8)]), [Ok(()), Ok(())]);
        assert_eq!(both(0, &[along(usize::MAX, 8, 8)]), [Ok(()), Ok(())]);
    });
}

#[test]
fn ranks_must_agree_on_the_common_region_and_on_huge_pages() {
    Job::new(1).run(|endpoint| {
        assert_fails!(endpoint.common(), Error::Misuse(_));
        assert_fails!(Endpoint::builder().common_len(8).join(), Error::Differs { ours: 8, theirs: 0, .. });
        assert_fails!(Endpoint::builder().huge_pages(true).join(), Error::Differs { ours: 1, theirs: 0, .. });
        assert_fails!(Endpoint::builder().size(1).common_len(1 << 45).join(), Error::NoMemory { .. });
        assert_fails!(Endpoint::builder().size(1).common_len(usize::MAX).join(), Error::TooLarge { .. });
    });
}

#[test]
fn a_put_wakes_a_target_that_sleeps() {
    Job::new(2).run_unjoined(|| {
        let endpoint = Endpoint::builder().common_len(4096).join().unwrap();
        endpoint.create_window(4096).unwrap();
        let target = endpoint.exchange(&std::process::id()).unwrap()[1];
        for window in [endpoint.window(1).unwrap(), endpoint.common().unwrap()] {
            let (waits, mut bytes) = (window.atomic32(0).unwrap(), [0; 1000]);
            if endpoint.rank() == 0 {
                while waits.load() == 0 || !threads(target).iter().all(|thread| is_asleep(thread)) {
                    std::thread::yield_now();
                }
                window.put(8, &payload("data", 1000)).unwrap();
                endpoint.fence();
                window.put(4, &[1]).unwrap();
                window.wake();
                // Entering the barrier now might wake the target too.
                endpoint.recv_from(1).unwrap();
            } else {
                waits.store(1);
                endpoint.wait_until(|| window.atomic32(4).unwrap().load() != 0).unwrap();
                window.get(8, &mut bytes).unwrap();
                check("data", 1000, &bytes);
                endpoint.send(0, b"woken").unwrap();
            }
        }
        endpoint.barrier().unwrap();
    });
}

#[test]
fn sparse_windows_take_only_what_is_touched() {
    const LEN: usize = 1 << 40;
    Job::new(4).run(|endpoint| {
        let own = endpoint.create_sparse_window(LEN).unwrap();
        endpoint.barrier().unwrap();
        for rank in 0..endpoint.size() {
            endpoint.window(rank).unwrap().atomic64(LEN - 8).unwrap().fetch_add(rank as u64);
        }
        endpoint.barrier().unwrap();
        assert_eq!([0, LEN - 8].map(|at| own.atomic64(at).unwrap().load()), [0, 4 * endpoint.rank() as u64]);
        let (segment, _) = descriptors("self").into_iter().find(|(_, file)| file.contains("memfd:pshm:")).unwrap();
        assert!(std::os::unix::fs::MetadataExt::blocks(&fs::metadata(segment).unwrap()) * 512 < 64 << 20);
    });
}
