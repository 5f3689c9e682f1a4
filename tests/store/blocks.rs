//! Unnamed blocks, and the allocator behind everything.

use proptest::prelude::*;
use proptest::test_runner::{Config, RngAlgorithm, TestRng, TestRunner};
use pshm::store::{Block, BlockId, Queue};

use crate::*;

fn contents(block: &Block) -> Vec<u8> {
    let mut bytes = vec![0; block.len()];
    block.get(0, &mut bytes).unwrap();
    bytes
}

#[test]
fn an_id_passes_between_processes_and_outlives_its_maker() {
    let maker = user(|store| {
        let block = store.allocate(5, 1).unwrap();
        let id = block.id();
        block.put(0, b"hello").unwrap();
        find::<Queue<BlockId>>(&store, "ids").send(id).unwrap();
        halt();
    });
    let (site, store) = Site::with_store();
    let ids = store.queue::<BlockId>("ids", 1).unwrap();
    let free = store.free_bytes();
    site.start(&maker).kill();
    let (store, id) = (Store::open(site.path()).unwrap(), ids.recv_by(PATIENCE).unwrap());
    assert_eq!(contents(&store.block(id).unwrap()), b"hello");
    assert_eq!(store.blocks(), Ok(vec![id]));
    assert_eq!(store.block(id).unwrap().id(), id);
    store.free(id).unwrap();
    assert_eq!(store.free_bytes(), free);
}

#[test]
fn stale_and_forged_ids_are_refused() {
    with_new_store(|store| {
        let named = store.object("named", || 0u64).unwrap();
        let stale = store.allocate(100, 8).unwrap().id();
        store.free(stale).unwrap();
        let block = store.allocate(100, 8).unwrap();
        let id = block.id();
        assert_eq!(id.offset(), stale.offset(), "the place should have been reused");
        let named_offset = id.offset() - (block.as_ptr().addr() - named.bytes().as_ptr().addr()) as u64;
        let [offset, serial]: [u64; 2] = bytemuck::cast(id);
        let forged = [[0, 0], [!0, !0], [offset + 64, serial], [offset, serial ^ 1 << 40], [named_offset, serial]];
        for wrong in forged.map(bytemuck::cast).into_iter().chain([stale]) {
            assert_fails!(store.block(wrong), Error::Stale { .. });
            assert_fails!(store.free(wrong), Error::Stale { .. });
        }
        store.free(id).unwrap();
    });
}

#[test]
fn ranges_and_alignments_are_checked() {
    with_new_store(|store| {
        assert_fails!(store.allocate(8, 0), Error::Setting { .. });
        assert_fails!(store.allocate(8, 24), Error::Setting { .. });
        assert_fails!(store.allocate(8, 8192), Error::TooLarge { .. });
        assert_fails!(store.allocate(usize::MAX, 4096), Error::NoMemory { .. });
        let block = store.allocate(20, 8).unwrap();
        let id = block.id();
        assert_fails!(block.put(19, &[0; 2]), Error::OutOfRange { offset: 19, len: 2, size: 20, .. });
        assert_fails!(block.get(usize::MAX, &mut [0]), Error::OutOfRange { .. });
        assert_fails!(block.atomic64(16).map(drop), Error::OutOfRange { .. });
        assert_fails!(block.atomic64(4).map(drop), Error::Misaligned { .. });
        block.atomic32(16).unwrap().store(9);
        assert_eq!(store.block(id).unwrap().atomic32(16).unwrap().load(), 9);
    });
}

/// The model is a list of living blocks, each filled with a byte of its own.
#[test]
fn blocks_never_overlap_and_all_merge_back() {
    with_new_store(|store| {
        let empty = store.free_bytes().unwrap();
        let len = prop_oneof![0..300usize, 0..10_000usize, 0..SIZE / 4];
        let steps = prop::collection::vec((prop::bool::weighted(0.6), len, 0..=12u32, 1..=255u8), 0..200);
        let config = Config { cases: 60, failure_persistence: None, ..Config::default() };
        let mut runner = TestRunner::new_with_rng(config, TestRng::deterministic_rng(RngAlgorithm::ChaCha));
        let outcome = runner.run(&steps, |steps| {
            let mut model: Vec<(BlockId, usize, u8)> = Vec::new();
            let release = |(id, len, byte): (BlockId, usize, u8)| {
                assert!(contents(&store.block(id).unwrap()) == vec![byte; len], "{id:?} was overwritten");
                store.free(id).unwrap();
            };
            for (allocates, len, log_align, byte) in steps {
                if !allocates && !model.is_empty() {
                    release(model.swap_remove(len % model.len()));
                    continue;
                }
                let block = match store.allocate(len, 1 << log_align) {
                    Err(Error::NoMemory { free, .. }) if free < len.max(1) as u64 => continue,
                    result => result.unwrap(),
                };
                let id = block.id();
                assert_eq!((block.as_ptr().addr() % (1 << log_align), id.offset() % (1 << log_align)), (0, 0));
                assert!(contents(&block) == vec![0; len], "{id:?} is not zeroed");
                let ends_before = |id: BlockId, len, next: BlockId| id.offset() + len as u64 <= next.offset();
                assert!(
                    model.iter().all(|&(other, its, _)| ends_before(id, len, other) || ends_before(other, its, id))
                );
                block.put(0, &vec![byte; len]).unwrap();
                model.push((id, len, byte));
            }
            model.into_iter().for_each(release);
            assert_eq!(store.free_bytes(), Ok(empty));
            // No block's entry is longer than this, so it fits only if all free memory is in one piece.
            store.free(store.allocate(empty - 256, 1).unwrap().id()).unwrap();
            Ok(())
        });
        outcome.unwrap();
    });
}
