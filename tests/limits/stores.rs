//! The limits of a store.

use nix::sys::resource::{Resource, getrlimit, setrlimit};
use pshm::store::{Object, Stored};
use pshm::{Error, Store};

use crate::{GIB, NOW, NameOf, alone, assert_fails, assert_refused, capped, scratch_store};

#[test]
fn a_store_is_open_1024_times_at_once() {
    // Each opening maps the store, and a stack of 2 MiB for its thread.
    capped(1, 3 * GIB, || {
        let (_, most_files) = getrlimit(Resource::RLIMIT_NOFILE).unwrap();
        setrlimit(Resource::RLIMIT_NOFILE, most_files, most_files).unwrap();
        let folder = tempfile::tempdir().unwrap();
        let open = || Store::open_or_create(folder.path().join("store"), 4096);
        let mut all = Vec::from_iter((0..1024).map(|_| open().unwrap()));
        assert_refused(open(), "is open is 1025, but at most 1024");
        let count = |store: &Store| {
            let mutex = store.mutex("count", || 0u32).unwrap();
            let mut count = mutex.lock().unwrap();
            *count += 1;
            *count
        };
        assert!(all.iter().map(count).eq(1..=1024));
        assert_eq!(Store::open_read_only(all[0].path()).unwrap().size(), 4096);
        all.swap_remove(500);
        assert_eq!(count(&open().unwrap()), 1025);
    });
}

#[test]
fn a_types_name_has_255_bytes() {
    alone(|| {
        let store = scratch_store();
        assert_refused(store.object("named", || NameOf::<256>(1)), "is 256, but at most 255");
        store.object("named", || NameOf::<255>(7)).unwrap();
        assert_fails!(store.find::<Object<NameOf<254>>>("named"), Error::WrongType(_));
        assert_eq!(store.object("named", || NameOf::<255>(0)).unwrap().get(), Ok(NameOf(7)));
    });
}

macro_rules! aligned {
    ($name:ident, $align:literal) => {
        #[derive(Debug, Clone, Copy, bytemuck::Pod, bytemuck::Zeroable)]
        #[repr(C, align($align))]
        struct $name([[u8; 64]; $align / 64]);

        impl Stored for $name {
            const NAME: &str = stringify!($name);
        }
    };
}

aligned!(OnePage, 4096);
aligned!(TwoPages, 8192);

#[test]
fn an_alignment_is_at_most_4096() {
    alone(|| {
        let store = scratch_store();
        assert_refused(store.object("aligned", <TwoPages as bytemuck::Zeroable>::zeroed), "is 8192, but at most 4096");
        assert_refused(store.allocate(1, 8192), "is 8192, but at most 4096");
        let object = store.object("aligned", || OnePage([[7; 64]; 64])).unwrap();
        let block = store.allocate(1, 4096).unwrap();
        assert_eq!([object.bytes().as_ptr(), block.as_ptr()].map(|start| start.addr() % 4096), [0; 2]);
        assert_eq!(object.get().unwrap().0, [[7; 64]; 64]);
    });
}

#[test]
fn a_barrier_has_fewer_than_2_to_the_24_parties() {
    const MOST: usize = (1 << 24) - 1;
    alone(|| {
        let store = scratch_store();
        assert_refused(store.barrier("all", MOST + 1), "2^24 - 1");
        let barrier = store.barrier("all", MOST).unwrap();
        assert_eq!((barrier.parties(), barrier.wait_by(NOW)), (MOST, Err(Error::WouldBlock)));
    });
}

/// A queue at either limit takes 4 GiB or more, so this shows only that nothing but the store's size refuses it.
#[test]
fn a_message_queues_capacity_and_longest_message_are_below_2_to_the_32() {
    const MOST: usize = u32::MAX as usize;
    alone(|| {
        let store = scratch_store();
        for (capacity, max_len) in [(MOST, 0), (1, MOST)] {
            assert_fails!(store.message_queue("mail", capacity, max_len), Error::NoMemory { .. });
        }
        for (capacity, max_len) in [(MOST + 1, 0), (1, MOST + 1)] {
            assert_refused(store.message_queue("mail", capacity, max_len), "at most 4294967295");
        }
        assert_eq!(store.list(), Ok(vec![]));
    });
}
