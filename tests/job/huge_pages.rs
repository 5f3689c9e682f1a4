//! Huge pages of both kinds, and ordinary ones where the machine offers neither.

use std::fs;
use std::sync::{Mutex, PoisonError};

use nix::unistd::{SysconfVar, sysconf};
use pshm::{Endpoint, Pages, Window};

use crate::common::inspect::descriptors;
use crate::common::{Job, check, payload};

const RANKS: usize = 3;
const LEN: usize = (3 << 20) + 100;

/// The number after `name`.
fn number(text: &str, name: &str) -> usize {
    text.split_whitespace().skip_while(|word| *word != name).nth(1).map_or(0, |word| word.parse().unwrap())
}

/// What the kernel says of a window's mapping.
fn mapping(window: &Window) -> String {
    let all = fs::read_to_string("/proc/self/smaps").unwrap();
    // Neighbouring windows may have been merged into one mapping.
    let holds_window = |line: &str| {
        let (start, end) = line.split_once(' ')?.0.split_once('-')?;
        let [start, end] = [start, end].map(|address| usize::from_str_radix(address, 16).ok());
        Some((start?..end?).contains(&window.as_ptr().addr()))
    };
    all.lines().skip_while(|line| holds_window(line) != Some(true)).collect::<Vec<_>>().join("\n")
}

fn pages_in_kernel(window: &Window) -> Pages {
    let mapping = mapping(window);
    assert!(!mapping.is_empty());
    let page_size = sysconf(SysconfVar::PAGE_SIZE).unwrap().unwrap() as usize;
    if number(&mapping, "KernelPageSize:") << 10 > page_size {
        Pages::Explicit
    } else if number(&mapping, "THPeligible:") == 1 {
        Pages::Transparent
    } else {
        Pages::Ordinary
    }
}

/// How many of the windows the free explicit huge pages are enough for.
fn room_in_pool() -> usize {
    let info = fs::read_to_string("/proc/meminfo").unwrap();
    let free = number(&info, "HugePages_Free:") - number(&info, "HugePages_Rsvd:");
    free / LEN.div_ceil(number(&info, "Hugepagesize:").max(1) << 10)
}

/// Runs a job that asks for huge pages, and compares what its windows say with what the kernel does.
/// `expect` is given the pages of the common region, of a sparse window, and of two other windows.
fn ask_for_huge_pages(expect: fn([Pages; RANKS + 1])) {
    // Each job counts on having the machine's pool to itself.
    static POOL: Mutex<()> = Mutex::new(());
    let _alone = POOL.lock().unwrap_or_else(PoisonError::into_inner);
    let job = Job::new(RANKS).env("PSHM_HUGE_PAGES", "yes").env("TEST_ROOM", room_in_pool().to_string());
    job.run_unjoined(|| {
        let endpoint = Endpoint::builder().common_len(LEN).join().unwrap();
        // In turns, so that two ranks do not each get half of what one needs.
        for rank in 0..RANKS {
            if rank == endpoint.rank() {
                let window = if rank == 0 { endpoint.create_sparse_window(LEN) } else { endpoint.create_window(LEN) };
                window.unwrap().put(0, &payload(rank, LEN)).unwrap();
            }
            endpoint.barrier().unwrap();
        }
        let (mut windows, mut bytes) = (vec![endpoint.common().unwrap()], vec![1; LEN]);
        windows[0].get(0, &mut bytes).unwrap();
        assert!(bytes.iter().all(|&byte| byte == 0));
        for rank in 0..RANKS {
            windows.push(endpoint.window(rank).unwrap());
            windows[rank + 1].get(0, &mut bytes).unwrap();
            check(rank, LEN, &bytes);
        }
        for window in &windows {
            assert_eq!((window.len(), window.pages()), (LEN, pages_in_kernel(window)), "{}", mapping(window));
        }
        let room: usize = std::env::var("TEST_ROOM").unwrap().parse().unwrap();
        assert!(windows.iter().filter(|window| window.pages() == Pages::Explicit).count() >= room.min(RANKS));
        assert_ne!(endpoint.window(0).unwrap().pages(), Pages::Explicit);
        expect(std::array::from_fn(|index| windows[index].pages()));

        let files = || descriptors("self").iter().filter(|(_, file)| file.contains("memfd:pshm")).count();
        assert!(files() <= 2);
        endpoint.barrier().unwrap();
        drop(endpoint);
        assert!(files() == 0 && !fs::read_to_string("/proc/self/maps").unwrap().contains("memfd:pshm"));
    });
}

#[test]
fn windows_that_ask_for_huge_pages_work_with_whichever_they_get_and_say_which() {
    ask_for_huge_pages(|_| ());
}

#[test]
#[ignore = "needs room for three windows of 4 MiB in vm.nr_hugepages"]
fn windows_get_explicit_huge_pages_only_if_they_ask() {
    ask_for_huge_pages(|[common, _, first, second]| {
        assert_eq!([common, first, second], [Pages::Explicit; 3], "this test needs free pages in vm.nr_hugepages");
    });
    Job::new(1).run(|endpoint| assert_eq!(endpoint.create_window(LEN).unwrap().pages(), Pages::Ordinary));
}

#[test]
#[ignore = "needs `advise` in /sys/kernel/mm/transparent_hugepage/shmem_enabled"]
fn a_sparse_window_gets_transparent_huge_pages_only_if_it_asks() {
    ask_for_huge_pages(|[_, sparse, ..]| {
        assert_eq!(sparse, Pages::Transparent, "this test needs transparent huge pages for shared memory");
    });
    Job::new(1).run(|endpoint| assert_eq!(endpoint.create_sparse_window(LEN).unwrap().pages(), Pages::Ordinary));
}
