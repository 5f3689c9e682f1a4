//! The allocations that containers make.
#![allow(unsafe_code)]

use std::collections::BTreeMap;

use pshm::store::{allocate_near, deallocate_near};

use crate::common::kills::draw;
use crate::*;

/// A store's allocator, by offsets.
pub struct Heap {
    start: *mut u8,
    _store: Store,
}

impl Heap {
    pub fn of(store: &Store) -> Self {
        Self { start: store.mapping().unwrap().0, _store: store.clone() }
    }

    pub fn allocate(&self, len: usize, align: usize) -> pshm::Result<usize> {
        // SAFETY: the store is open.
        unsafe { allocate_near(self.start, len, align, Deadline::NEVER) }.map(|bytes| bytes.addr() - self.start.addr())
    }

    pub fn free(&self, offset: usize) -> pshm::Result<()> {
        // SAFETY: the store is open, and no slice from `bytes` outlives a statement.
        unsafe { deallocate_near(self.start, self.start.wrapping_add(offset), Deadline::NEVER) }
    }

    #[allow(clippy::mut_from_ref, reason = "each allocation has one user")]
    pub fn bytes(&self, offset: usize, len: usize) -> &mut [u8] {
        // SAFETY: the tests ask only for what they have allocated.
        unsafe { std::slice::from_raw_parts_mut(self.start.add(offset), len) }
    }
}

#[test]
fn allocations_never_overlap_and_all_memory_comes_back() {
    with_new_store(|store| {
        let (heap, fresh, mut live) = (Heap::of(&store), store.free_bytes().unwrap(), BTreeMap::new());
        let mut refusals = 0;
        for step in 0..100_000 {
            let choose = |what: &str, limit| draw((step, what), limit);
            if choose("frees", 10) < if step / 10_000 % 2 == 0 { 3 } else { 7 } {
                let Some((&offset, &(len, fill))) = live.range(choose("which", SIZE)..).next() else { continue };
                assert!(heap.bytes(offset, len).iter().all(|&byte| byte == fill));
                heap.free(offset).unwrap();
                live.remove(&offset);
                continue;
            }
            let (len, align) =
                (choose("len", 8 << choose("scale", 12)), 1 << choose("align", 13).saturating_sub(choose("less", 20)));
            let Ok(offset) =
                heap.allocate(len, align).inspect_err(|error| assert!(matches!(error, Error::NoMemory { .. })))
            else {
                refusals += 1;
                continue;
            };
            assert!(offset.is_multiple_of(align.max(16)), "{len} bytes at {offset} for {align}");
            heap.bytes(offset, len).fill(step as u8);
            assert_eq!(live.insert(offset, (len, step as u8)), None);
        }
        assert!(refusals > 0);
        live.into_keys().for_each(|offset| heap.free(offset).unwrap());
        assert_eq!(store.free_bytes(), Ok(fresh));
        store.allocate(store.available_by(Deadline::NEVER).unwrap(), 64).unwrap();
        assert_eq!(store.free_bytes(), Ok(0));
    });
}

#[test]
fn small_allocations_fill_the_size_and_give_way_to_a_named_object() {
    with_new_store(|store| {
        let heap = Heap::of(&store);
        for len in [16, 48, 272, 512] {
            let all = Vec::from_iter(std::iter::from_fn(|| heap.allocate(len, 8).ok()));
            assert!(all.len() * len >= SIZE, "{} of {len}", all.len());
            all.into_iter().for_each(|offset| heap.free(offset).unwrap());
        }
        store.array("all", SIZE + (250 << 10), |_| 0u8).unwrap();
    });
}

#[test]
fn wrong_pointers_and_sizes_are_refused_and_damage_nothing() {
    with_new_store(|store| {
        let (heap, block) = (Heap::of(&store), store.allocate(8192, 4096).unwrap());
        let fresh = store.free_bytes().unwrap();
        let [small, kept, large] = [48, 48, 5000].map(|len| heap.allocate(len, 8).unwrap());
        let named = block.id().offset() as usize;
        for wrong in [
            0,
            8,
            small + 16,
            small + 1,
            kept + 48,
            small & !4095,
            large + 64,
            large - 64,
            named,
            named + 96,
            1 << 40,
            !0,
        ] {
            assert_fails!(heap.free(wrong), Error::Misuse(_));
        }
        for offset in [small, large, kept] {
            heap.free(offset).unwrap();
            assert_fails!(heap.free(offset), Error::Misuse(_));
        }
        for len in [2 * SIZE, usize::MAX - 70, usize::MAX] {
            assert_fails!(heap.allocate(len, 4096), Error::NoMemory { .. });
        }
        for align in [0, 3, 8192] {
            assert_fails!(heap.allocate(1, align), Error::Setting { .. });
        }
        assert_eq!(store.free_bytes(), Ok(fresh));
        assert_fails!(heap.free(kept), Error::Misuse(_));
    });
}

#[test]
fn a_small_allocation_takes_a_gap_that_is_too_short_for_a_slab() {
    with_new_store(|store| {
        let heap = Heap::of(&store);
        let all = Vec::from_iter(std::iter::from_fn(|| heap.allocate(2000, 8).ok()));
        all.into_iter().step_by(2).for_each(|offset| heap.free(offset).unwrap());
        let small = Vec::from_iter((0..1000).map(|_| heap.allocate(16, 8).unwrap()));
        small.into_iter().for_each(|offset| heap.free(offset).unwrap());
    });
}
