//! Named objects and arrays.

use bytemuck::{Pod, Zeroable};
use pshm::store::{Array, Kind, Object, Queue, Stored};

use crate::*;

#[derive(Debug, Clone, Copy, PartialEq, Pod, Zeroable)]
#[repr(C)]
struct Point(f32, f32);

impl Stored for Point {
    const NAME: &str = "Point";
}

/// `Point`, as another program might declare it.
#[derive(Debug, Clone, Copy, PartialEq, Pod, Zeroable)]
#[repr(C)]
struct TheirPoint([f32; 2]);

impl Stored for TheirPoint {
    const NAME: &str = "Point";
}

#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C, align(1024))]
struct Tile([u8; 1024]);

impl Stored for Tile {
    const NAME: &str = "Tile";
}

#[test]
fn another_process_finds_values_and_lengths() {
    let finder = user(|store| {
        let point: Object<TheirPoint> = find(&store, "point");
        assert_eq!(point.get(), Ok(TheirPoint([1.0, 2.0])));
        point.set(TheirPoint([3.0, 4.0])).unwrap();
        let squares: Array<u64> = find(&store, "squares");
        assert_eq!((squares.len(), squares.get(9)), (10, Ok(81)));
        squares.write(8, &[5, 6]).unwrap();
        assert!(find::<Array<u8>>(&store, "empty").is_empty());
        assert_eq!(find::<Object<()>>(&store, "nothing").get(), Ok(()));
        assert!(store.find::<Object<u8>>("absent").unwrap().is_none());
    });
    let (site, store) = Site::with_store();
    let point = store.object("point", || Point(1.0, 2.0)).unwrap();
    let squares = store.array("squares", 10, |index| index * index).unwrap();
    store.array("empty", 0, |_| 0u8).unwrap();
    store.object("nothing", || ()).unwrap();
    site.spawn(&finder).expect_exit(0);
    let mut tail = [0; 3];
    squares.read(7, &mut tail).unwrap();
    assert_eq!((point.get(), tail), (Ok(Point(3.0, 4.0)), [49, 5, 6]));
}

#[test]
fn bad_names_lengths_and_indices_are_refused() {
    with_new_store(|store| {
        for name in ["", "a\0", &"x".repeat(256)] {
            assert_fails!(store.object(name, || 0u8), Error::Setting { .. });
            assert_fails!(store.find::<Object<u8>>(name), Error::Setting { .. });
            assert_fails!(store.destroy(name), Error::Setting { .. });
        }
        assert_fails!(store.array("a", usize::MAX, |_| 0u64), Error::Setting { .. });
        assert_fails!(store.array("a", usize::MAX, |_| 0u8), Error::NoMemory { .. });
        assert_fails!(store.queue::<u8>("a", 0), Error::Setting { .. });
        assert_fails!(store.barrier("a", 0), Error::Setting { .. });
        assert_eq!(store.list(), Ok(vec![]));
        for name in ["/é \n", &"x".repeat(255)] {
            let array = store.array(name, 2, |_| 1u32).unwrap();
            assert_fails!(array.get(2), Error::TooLarge { .. });
            assert_fails!(array.set(usize::MAX, 0), Error::TooLarge { .. });
            assert_fails!(array.write(1, &[0, 0]), Error::TooLarge { .. });
            assert_eq!(find::<Array<u32>>(&store, name).get(1), Ok(1));
        }
    });
}

#[test]
fn a_wrong_type_or_length_shows_both() {
    with_new_store(|store| {
        store.array("it", 17, |_| Point(0.0, 0.0)).unwrap();
        let mistakes = [
            (store.find::<Array<u64>>("it").err(), "Array<u64>"),
            (store.find::<Array<[Point; 2]>>("it").err(), "size 16"),
            (store.find::<Object<Point>>("it").err(), "Object<Point>"),
            (store.wait_for::<Queue<Point>>("it").err(), "Queue<Point>"),
            (store.array("it", 18, |_| Point(0.0, 0.0)).err(), "length 18"),
        ];
        for (error, wanted) in mistakes {
            let Some(Error::WrongType(text)) = error else { panic!("{wanted} gave {error:?}") };
            assert!(
                text.contains("Array<Point> (size 8, alignment 4) of length 17") && text.contains(wanted),
                "{text}"
            );
        }
    });
}

#[test]
fn only_new_refuses_what_exists() {
    with_new_store(|store| {
        store.only_new().object("once", || 1u8).unwrap();
        assert_fails!(store.only_new().object("once", || 2u8), Error::Exists { name } if &*name == "once");
        assert_eq!(store.object::<u8>("once", || unreachable!()).unwrap().get(), Ok(1));
    });
}

#[test]
fn values_are_aligned() {
    with_new_store(|store| {
        for name in ["a", "bb", &"c".repeat(200)] {
            assert_eq!(store.object(name, Tile::zeroed).unwrap().bytes().as_ptr().addr() % 1024, 0);
        }
        let tiles = store.mutexes("tiles", 3, |index| Tile([index as u8; 1024])).unwrap();
        for index in 0..3 {
            let mutex = tiles.get(index).unwrap();
            let tile = mutex.lock().unwrap();
            assert_eq!((std::hint::black_box(&raw const *tile).addr() % 1024, tile.0), (0, [index as u8; 1024]));
        }
    });
}

#[test]
fn the_list_has_what_is_named_and_not_destroyed() {
    with_new_store(|store| {
        store.queue::<Point>("c", 5).unwrap();
        store.array("a", 3, |_| 0u16).unwrap();
        store.condvar("b").unwrap();
        store.allocate(8, 8).unwrap();
        assert_eq!((store.destroy("b"), store.destroy("b")), (Ok(true), Ok(false)));
        let list = store.list().unwrap();
        let rows = Vec::from_iter(list.iter().map(|row| (&*row.name, row.kind, &*row.type_name, row.len)));
        assert_eq!((rows, list[0].bytes), (vec![("a", Kind::Array, "u16", 3), ("c", Kind::Queue, "Point", 5)], 6));
    });
}

#[test]
fn wait_for_returns_once_it_is_constructed() {
    let waiter = user(|store| {
        assert_gives_up(|deadline| store.wait_for_by::<Array<u8>>("late", deadline));
        announce();
        assert_eq!(store.wait_for::<Array<u8>>("late").unwrap().get(99), Ok(7));
    });
    let (site, store) = Site::with_store();
    let mut waiter = site.start(&waiter);
    store.array("other", 1, |_| 0u8).unwrap();
    store.array("late", 100, |_| 7u8).unwrap();
    waiter.expect_exit(0);
}

#[test]
fn exactly_one_constructor_runs() {
    const NAMES: u64 = 200;
    let rival = user(|store| {
        halt();
        on_threads(2, |_| {
            for name in 0..NAMES {
                let construct = || {
                    *counter(&store).lock().unwrap() += 1;
                    std::thread::yield_now();
                    name
                };
                assert_eq!(store.object(&name.to_string(), construct).unwrap().get(), Ok(name));
            }
        });
    });
    let (site, store) = Site::with_store();
    Process::expect_success(site.race(&rival, 4));
    assert_eq!(*counter(&store).lock_by(PATIENCE).unwrap(), NAMES);
}

#[test]
fn another_takes_over_from_a_constructor_that_dies_or_panics() {
    let first = user(|store| {
        let give_up = || -> u32 {
            halt();
            unwind()
        };
        assert_unwinds(|| store.object("it", give_up));
        hear();
    });
    let second = user(|store| {
        announce();
        assert_eq!(store.object("it", || 2u32).unwrap().get(), Ok(2));
    });
    let (site, store) = Site::with_store();
    let free = store.free_bytes();
    for end in [Process::kill, |first: &mut Process| first.tell("panic")] {
        let (mut first, mut second) = (site.start(&first), site.start(&second));
        assert!(store.find::<Object<u32>>("it").unwrap().is_none() && store.list().unwrap().is_empty());
        assert_gives_up(|deadline| store.object_by("it", deadline, || 3u32));
        end(&mut first);
        second.expect_exit(0);
        assert_eq!((store.destroy("it"), store.free_bytes()), (Ok(true), free.clone()));
    }
}
