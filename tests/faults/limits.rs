//! Limits give errors, not signals.

use std::fs;
use std::path::{Path, PathBuf};

use nix::sys::resource::{Resource, setrlimit};
use pshm::{Endpoint, Error, MAX_PAYLOAD};

use crate::common::{Job, Process, check, hear, payload, say};
use crate::{PING, assert_fails, work};

fn limit(resource: Resource, value: u64) {
    setrlimit(resource, value, value).unwrap();
}

#[test]
fn the_file_size_limit_is_an_error() {
    Job::new(1).run_unjoined(|| {
        limit(Resource::RLIMIT_FSIZE, 64 << 20);
        let too_large = Endpoint::builder().queue_memory(1 << 30).join();
        assert_fails!(too_large, Error::NoMemory { free, limit, .. } if free == 64 << 20 && limit.contains("ulimit -f"));
        let endpoint = Endpoint::join().unwrap();
        assert_fails!(endpoint.create_window(64 << 20), Error::NoMemory { limit, .. } if limit.contains("ulimit -f"));
        endpoint.create_window(1 << 20).unwrap();
        work(&endpoint);
    });
}

#[test]
fn the_address_space_limit_is_an_error() {
    Job::new(1).run_unjoined(|| {
        limit(Resource::RLIMIT_AS, 1 << 30);
        let error = Endpoint::builder().queue_memory(1 << 30).join().unwrap_err().to_string();
        assert!(error.contains("ulimit -v"), "{error}");
        work(&Endpoint::join().unwrap());
    });
}

#[test]
fn more_than_the_machine_has_is_an_error() {
    Job::new(1).run(|endpoint| {
        assert_fails!(endpoint.create_window(1 << 45), Error::NoMemory { needed, free, .. } if needed == 1 << 45 && free < needed);
        assert_fails!(endpoint.create_window(usize::MAX), Error::TooLarge { .. });
        work(endpoint);
    });
}

/// A memory cgroup below this process's, removed on drop.
struct Cgroup(PathBuf);

impl Cgroup {
    fn new(bytes: usize) -> Self {
        Self::try_new(bytes).expect("this test needs the right to make a memory cgroup")
    }

    fn try_new(bytes: usize) -> Option<Self> {
        let groups = fs::read_to_string("/proc/self/cgroup").ok()?;
        let own = |marker| groups.lines().find_map(|line| Some(line.split_once(marker)?.1));
        let (parent, limit) = match own(":memory:/") {
            Some(own) => (Path::new("/sys/fs/cgroup/memory").join(own), "memory.limit_in_bytes"),
            // Version 2 gives no controller to the children of a group that has processes.
            None => {
                let shares_memory = |group: &&Path| {
                    fs::read_to_string(group.join("cgroup.subtree_control")).is_ok_and(|list| list.contains("memory"))
                };
                (Path::new("/sys/fs/cgroup").join(own("0::/")?).ancestors().find(shares_memory)?.into(), "memory.max")
            }
        };
        let path = parent.join(Job::new(1).name());
        fs::create_dir(&path).ok()?;
        let group = Self(path);
        fs::write(group.0.join(limit), bytes.to_string()).ok().map(|()| group)
    }
}

impl Drop for Cgroup {
    fn drop(&mut self) {
        let removed = fs::remove_dir(&self.0);
        assert!(removed.is_ok() || std::thread::panicking(), "{:?} is left: {removed:?}", self.0);
    }
}

#[test]
#[cfg(feature = "cli")]
#[ignore = "needs root, for a memory cgroup"]
fn info_shows_a_cgroups_limit() {
    let group = Cgroup::new(48 << 20);
    let mut shell = std::process::Command::new("sh");
    let script = r#"echo $$ >"$1/cgroup.procs"; echo "said: $("$0" info --json)""#;
    shell.args(["-ec", script, env!("CARGO_BIN_EXE_pshm")]).arg(&group.0);
    let mut info = crate::common::Process::spawn("info", shell);
    let machine = serde_json::from_str::<serde_json::Value>(&info.line()).unwrap()["machine"].take();
    info.expect_exit(0);
    assert_eq!(machine["cgroup_memory"], 48 << 20);
    assert!(machine["cgroup_memory_free"].as_u64().unwrap() < 48 << 20, "{machine}");
}

#[test]
#[ignore = "needs root, for a memory cgroup"]
fn a_cgroups_limit_is_an_error() {
    let program = Job::new(1).program(|| {
        hear();
        let endpoint = Endpoint::builder().queue_memory(1 << 30).join().unwrap();
        assert_fails!(endpoint.create_window(128 << 20), Error::NoMemory { limit, .. } if limit.contains("cgroup"));
        let refusal = |number| Some((number, endpoint.send(0, &payload(number, MAX_PAYLOAD)).err()?));
        let (sent, error) = (0..).find_map(refusal).unwrap();
        assert!(sent > 0 && error.to_string().contains("cgroup"), "{error}");
        let large_job = Endpoint::builder().job(Job::new(1).name()).size(1024).join();
        assert_fails!(large_job, Error::NoMemory { limit, .. } if limit.contains("cgroup"));
        (0..sent).for_each(|number| check(number, MAX_PAYLOAD, &endpoint.recv().unwrap()));
        endpoint.send(0, &[0; MAX_PAYLOAD]).unwrap();
    });
    let group = Cgroup::new(48 << 20);
    let mut rank = program.rank(0).spawn();
    fs::write(group.0.join("cgroup.procs"), rank.pid().to_string()).unwrap();
    rank.tell("go");
    rank.expect_exit(0);
}

#[test]
fn hundreds_of_ranks_need_few_descriptors() {
    Job::new(200).run_unjoined(|| {
        limit(Resource::RLIMIT_NOFILE, 32);
        let endpoint = Endpoint::join().unwrap();
        endpoint.create_window(1).unwrap();
        work(&endpoint);
        (0..endpoint.size()).for_each(|rank| endpoint.window(rank).unwrap().put(0, &[1]).unwrap());
    });
}

#[test]
#[ignore = "needs 5 GiB of free memory"]
fn offsets_past_4_gib_are_exact() {
    const LEN: usize = (4 << 30) + (1 << 20);
    const OFFSETS: [usize; 5] = [4096, (2 << 30) - 50, (4 << 30) - 50, (4 << 30) + 4096, LEN - 100];
    let program = Job::new(2).program(|| {
        let landed = |request: pshm::Request<'_>| {
            let offset = OFFSETS[request.args()[0] as usize];
            assert_eq!(request.landed(), Some(offset..offset + 100));
        };
        let endpoint = Endpoint::builder().on_request(PING, landed).join().unwrap();
        if endpoint.rank() == 0 {
            let created = endpoint.create_window(LEN);
            say(created.map_or_else(|error| error.to_string(), |window| window.len().to_string()));
            hear();
        }
        endpoint.barrier().unwrap();
        if endpoint.rank() == 1 {
            // This one lies past 4 GiB in the file.
            endpoint.create_window(100).unwrap().put(0, &payload("far", 100)).unwrap();
            for (index, offset) in (0..).zip(OFFSETS) {
                endpoint.request(0, PING).args(&[index]).long(offset, &payload(offset, 100)).send().unwrap();
            }
        }
        endpoint.barrier().unwrap();
        endpoint.poll().unwrap();
        let (window, mut bytes) = (endpoint.window(0).unwrap(), [0; 100]);
        for offset in OFFSETS {
            window.get(offset, &mut bytes).unwrap();
            check(offset, 100, &bytes);
        }
        assert_fails!(window.put(LEN - 99, &bytes), Error::OutOfRange { .. });
        assert_fails!(window.put(usize::MAX, &bytes), Error::OutOfRange { .. });
        endpoint.window(1).unwrap().get(0, &mut bytes).unwrap();
        check("far", 100, &bytes);
    });
    let mut ranks = program.spawn_all();
    let created = ranks[0].line();
    assert!(!created.contains("bytes are needed"), "this test needs 5 GiB of free memory: {created}");
    assert_eq!(created, LEN.to_string());
    ranks[0].tell("go on");
    Process::expect_success(ranks);
}

#[test]
#[ignore = "needs root, for a memory cgroup"]
fn the_kernels_cache_of_names_counts_as_free_in_a_cgroup() {
    let program = Job::new(1).program(|| {
        let folder = hear();
        (0..400_000).for_each(|number| _ = fs::metadata(format!("{folder}/{number}")));
        Endpoint::join().unwrap().create_window(80 << 20).unwrap();
    });
    let group = Cgroup::new(128 << 20);
    // A file system in memory does not remember missing names.
    let (folder, mut rank) = (tempfile::tempdir_in(env!("CARGO_TARGET_TMPDIR")).unwrap(), program.rank(0).spawn());
    fs::write(group.0.join("cgroup.procs"), rank.pid().to_string()).unwrap();
    rank.tell(folder.path().display());
    rank.expect_exit(0);
}
