//! Creating, opening and removing stores.

use std::ffi::OsStr;
use std::fs;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::{MetadataExt, symlink};
use std::path::PathBuf;

use nix::sys::stat::Mode;
use pshm::store::Object;

use crate::*;

/// A name in `/dev/shm`, which is removed even if the test fails.
struct Name(String);

impl Name {
    fn file(&self) -> PathBuf {
        format!("/dev/shm/pshm.{}", self.0).into()
    }
}

impl Drop for Name {
    fn drop(&mut self) {
        _ = fs::remove_file(self.file());
    }
}

#[test]
fn a_store_lasts_from_create_to_remove_by_name_or_path() {
    let creator = program(|| {
        assert_fails!(Store::open(path()), Error::NotFound { .. });
        assert_eq!(Store::remove(path()), Ok(false));
        Store::create(path(), SIZE).unwrap().object("answer", || 42u32).unwrap();
    });
    let opener = user(|store| {
        assert_eq!((store.size(), find::<Object<u32>>(&store, "answer").get()), (SIZE, Ok(42)));
        assert_fails!(Store::create(path(), SIZE), Error::Exists { .. });
        assert_eq!(Store::open_or_create(path(), 2 * SIZE).unwrap().size(), SIZE);
        say(store.path().display());
    });
    let (site, plain) = (Site::new(), Job::new(1).name());
    let names = [plain.clone(), format!("-{plain} é\t*.."), format!("{plain:x<250}")].map(Name);
    let by_name = names.iter().map(|name| (PathBuf::from(&name.0), name.file()));
    for (name, file) in by_name.chain([(site.path(), site.path())]) {
        let spawn = |program: &Program| program.rank(0).env("TEST_STORE", &name).spawn();
        spawn(&creator).expect_exit(0);
        for _ in 0..2 {
            let mut opener = spawn(&opener);
            opener.expect_line(file.to_str().unwrap());
            opener.expect_exit(0);
        }
        assert_eq!(fs::metadata(&file).unwrap().mode() & 0o7777, 0o600);
        assert_eq!((Store::remove(&name), Store::remove(&name)), (Ok(true), Ok(false)));
        assert!(!file.exists());
    }
}

#[test]
fn bad_names_and_sizes_are_refused() {
    at_empty_site(|| {
        for name in ["", "a\0b", "/", "folder/", &"x".repeat(251)] {
            assert_fails!(Store::create(name, SIZE), Error::Setting { .. });
            assert_fails!(Store::open(name), Error::Setting { .. });
            assert_fails!(Store::remove(name), Error::Setting { .. });
        }
        assert_fails!(Store::create(path().join("no folder"), SIZE), Error::Os { errno: libc::ENOENT, .. });
        assert_fails!(Store::create(path(), usize::MAX), Error::TooLarge { .. });
        assert_fails!(Store::create(path(), 1 << 46), Error::NoMemory { needed, free, .. } if free < needed);
        assert!(!path().exists());
    });
}

#[test]
fn a_path_may_be_relative_linked_or_not_utf_8() {
    at_empty_site(|| {
        std::env::set_current_dir(path().parent().unwrap()).unwrap();
        let odd = OsStr::from_bytes(b"./\xff\n");
        let store = Store::create(odd, SIZE).unwrap();
        *counter(&store).lock().unwrap() = 7;
        symlink(odd, path()).unwrap();
        assert_eq!(*counter(&Store::open(path()).unwrap()).lock().unwrap(), 7);
        assert_eq!(Store::remove(odd), Ok(true));
    });
}

#[test]
fn foreign_files_are_left_alone() {
    at_empty_site(|| {
        let assert_refused = || {
            assert_fails!(Store::open(path()), Error::NotAStore);
            assert_fails!(Store::options().wait_for_by(path(), PATIENCE), Error::NotAStore);
            assert_fails!(Store::create(path(), SIZE), Error::NotAStore);
            assert_fails!(Store::open_or_create(path(), SIZE), Error::NotAStore);
            assert_fails!(Store::remove(path()), Error::NotAStore);
        };
        for contents in [vec![], b"pshm".to_vec(), vec![0; SIZE], vec![b'x'; SIZE]] {
            fs::write(path(), &contents).unwrap();
            assert_refused();
            assert!(fs::read(path()).unwrap() == contents);
        }
        fs::remove_file(path()).unwrap();
        nix::unistd::mkfifo(&path(), Mode::S_IRWXU).unwrap();
        assert_refused();
        fs::remove_file(path()).unwrap();
        fs::create_dir(path()).unwrap();
        assert_refused();
        fs::remove_dir(path()).unwrap();
        symlink("nowhere", path()).unwrap();
        assert_fails!(Store::open_or_create(path(), SIZE), Error::NotAStore);
        assert!(path().is_symlink() && !path().exists());
    });
}

#[test]
fn wait_for_waits_for_the_creator() {
    let opener = program(|| {
        assert_gives_up(|deadline| Store::options().wait_for_by(path(), deadline));
        announce();
        assert_eq!(Store::options().wait_for(path()).unwrap().size(), SIZE);
    });
    let site = Site::new();
    let mut opener = site.start(&opener);
    Store::create(site.path(), SIZE).unwrap();
    opener.expect_exit(0);
}

#[test]
fn rivals_end_up_in_one_store() {
    const RIVALS: usize = 6;
    const ROUNDS: usize = 10;
    let rival = program(|| {
        halt();
        let mut wins = 0;
        for round in 0..ROUNDS {
            let store = Store::open_or_create(path().with_extension(format!("shared{round}")), SIZE).unwrap();
            // It opens only if all are in the same store.
            store.barrier("all", RIVALS).unwrap().wait().unwrap();
            match Store::create(path().with_extension(format!("own{round}")), SIZE) {
                Err(Error::Exists { .. }) => {}
                created => wins += created.map(|_| 1).unwrap(),
            }
        }
        say(wins);
    });
    let site = Site::new();
    let mut rivals = site.race(&rival, RIVALS);
    assert_eq!(rivals.iter_mut().map(|rival| rival.line().parse::<usize>().unwrap()).sum::<usize>(), ROUNDS);
    Process::expect_success(rivals);
    assert_eq!(site.files(), 2 * ROUNDS);
}

#[test]
fn a_removed_store_works_on_apart_from_its_successor() {
    with_new_store(|old| {
        Store::remove(path()).unwrap();
        let new = Store::create(path(), SIZE).unwrap();
        *counter(&old).lock().unwrap() = 1;
        assert_eq!((old.list().unwrap().len(), new.list().unwrap().len()), (1, 0));
    });
}

#[test]
fn the_size_is_usable_and_reserved() {
    at_empty_site(|| {
        for size in [0, 1, 4097, SIZE, 8 * SIZE + 1] {
            let store = Store::create(path(), size).unwrap();
            let file = fs::metadata(path()).unwrap();
            assert!(file.blocks() * 512 >= file.len());
            (0..100).for_each(|index| _ = store.object(&format!("small {index}"), || 0u64).unwrap());
            let block = store.allocate(size, 4096).unwrap();
            block.put(0, &vec![0xff; size]).unwrap();
            assert_eq!((store.size(), store.list().unwrap().len()), (size, 100));
            assert_fails!(store.allocate(SIZE, 1), Error::NoMemory { needed, free, .. } if needed == SIZE as u64 && free < needed);
            Store::remove(path()).unwrap();
        }
    });
}
