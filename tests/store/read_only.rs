//! Openings that cannot write.

use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;

use crate::*;

#[test]
fn it_sees_objects_and_arrays_and_leaves_no_trace() {
    at_empty_site(|| {
        assert_fails!(Store::open_read_only(path()), Error::NotFound { .. });
        std::fs::write(path(), "something else").unwrap();
        assert_fails!(Store::open_read_only(path()), Error::NotAStore);
        std::fs::remove_file(path()).unwrap();

        let store = Store::create(path(), SIZE).unwrap();
        let squares = store.array("squares", 5, |index| (index * index) as u16).unwrap();
        drop((store.object("answer", || 42u64), counter(&store), store.allocate(8, 8)));
        let (listed, before) = (store.list(), std::fs::read(path()).unwrap());
        let reader = Store::open_read_only(path()).unwrap();
        let (seen, mut values) = (reader.find::<u16>("squares").unwrap().unwrap(), [0; 3]);
        seen.read(2, &mut values).unwrap();
        assert_eq!((reader.size(), reader.list(), seen.len(), values), (SIZE, listed, 5, [4, 9, 16]));
        assert_eq!(reader.find::<u64>("answer").unwrap().unwrap().get(0), Ok(42));
        assert!(reader.find::<u64>("absent").unwrap().is_none());
        assert_fails!(reader.find::<u32>("answer"), Error::WrongType(_));
        assert_fails!(reader.find::<u64>("counter"), Error::WrongType(_));
        assert_fails!(seen.read(3, &mut values), Error::TooLarge { .. });
        assert!(std::fs::read(path()).unwrap() == before);

        squares.set(0, 7).unwrap();
        assert_eq!(seen.get(0), Ok(7));
        store.destroy("squares").unwrap();
        assert_fails!(seen.get(0), Error::NotFound { .. });
    });
}

#[test]
fn it_keeps_no_temporary_store() {
    let site = Site::new();
    let store = Store::options().temporary(true).create(site.path(), SIZE).unwrap();
    let _reader = Store::open_read_only(site.path()).unwrap();
    drop(store);
    assert_eq!(site.files(), 0);
}

#[test]
fn names_that_come_and_go_never_hide_one_that_stays() {
    with_new_store(|store| {
        // Each bucket has about one of either kind, with the one that stays behind the other.
        (0..1500u64).for_each(|index| drop(store.object(&format!("stays {index}"), || index).unwrap()));
        let (reader, is_over) = (Store::open_read_only(path()).unwrap(), AtomicBool::new(false));
        on_threads(2, |thread| {
            for step in (0u64..).take_while(|_| !is_over.load(Relaxed)) {
                if thread == 0 {
                    store.array(&format!("goes {}", step % 1000), step as usize % 40, |_| !0u64).unwrap();
                    store.destroy(&format!("goes {}", (step + 997) % 1000)).unwrap();
                    continue;
                }
                assert_eq!(reader.find(&format!("stays {}", step % 1500)).unwrap().unwrap().get(0), Ok(step % 1500));
                if step % 1000 == 0 {
                    assert_eq!(reader.list().unwrap().iter().filter(|it| it.name.starts_with("stays")).count(), 1500);
                }
                is_over.store(step == 100_000, Relaxed);
            }
        });
    });
}
