//! Open MPI and MPICH for real, in network namespaces that lead nowhere.

use std::env;
use std::path::{Path, PathBuf};
use std::process::Command;

use pshm::Endpoint;
use tempfile::TempDir;

use crate::common::{Process, build_example, hear, needs, say};
use crate::{unnamed, unranked};

/// Everything inside ends with the first process.
const CONTAINED: [&str; 4] = ["unshare", "--pid", "--kill-child", "--mount-proc"];
const LOOPBACK: &str = "ip link set lo up";
const TWO_HOSTS: &str = "ip link set lo up; mount -t tmpfs none /run; ip netns add host0; ip netns add host1
    ip link add name wire netns host0 type veth peer name wire netns host1
    for n in 0 1; do
        ip -n host$n address add 10.0.0.1$n/24 dev wire; ip -n host$n link set lo up; ip -n host$n link set wire up
    done
    for n in 0 1; do until ip -n host$n link show wire | grep -q 'state UP'; do sleep 0.05; done; done";

struct Mpi {
    launcher: PathBuf,
    options: &'static [&'static str],
}

impl Mpi {
    fn open_mpi() -> Self {
        Self::find("TEST_OPEN_MPI", "Open MPI", &["--allow-run-as-root", "--oversubscribe", "--bind-to", "none"])
    }

    fn mpich() -> Self {
        Self::find("TEST_MPICH", "HYDRA", &[])
    }

    /// Looks in the folder that the variable names, then on the path.
    fn find(variable: &str, banner: &str, options: &'static [&'static str]) -> Self {
        let path = env::var_os("PATH").unwrap_or_default();
        let folders = env::var_os(variable).map(|prefix| Path::new(&prefix).join("bin")).into_iter();
        let is_wanted = |launcher: &PathBuf| {
            let version = Command::new(launcher).arg("--version").output();
            version.is_ok_and(|version| String::from_utf8_lossy(&version.stdout).contains(banner))
        };
        let found = folders.chain(env::split_paths(&path)).map(|bin| bin.join("mpirun")).find(is_wanted);
        let launcher = found.unwrap_or_else(|| panic!("this test needs {banner}'s mpirun on PATH or under {variable}"));
        needs::prefix(&[&CONTAINED[..], &["--net", "sh", "-ec", TWO_HOSTS]].concat());
        Self { launcher, options }
    }

    fn words(&self, ranks: &'static str) -> Vec<&str> {
        [&[self.launcher.to_str().unwrap()], self.options, &["-n", ranks]].concat()
    }

    /// Runs a command as four ranks, after a script has set up the network. Returns its lines, sorted.
    fn run(&self, network: &str, command: &[&str]) -> Vec<String> {
        let folder = TempDir::new().unwrap();
        let script = format!("{network}; mount -t tmpfs none /dev/shm; exec \"$@\"");
        let mut launch = Command::new(CONTAINED[0]);
        launch.args(&CONTAINED[1..]).args(["--net", "sh", "-ec", &script, "sh"]).args(self.words("4")).args(command);
        launch.env("TMPDIR", folder.path());
        let mut process = Process::spawn(self.launcher.display(), launch);
        process.expect_exit(0);
        let mut lines = process.output().to_vec();
        lines.sort();
        lines
    }

    /// Runs the example, and checks which ranks each found near.
    fn run_example(&self, network: &str, wrapper: &[&str], cap: &str, groups: [[usize; 2]; 2]) {
        let (example, library) = (build_example("hybrid"), self.launcher.with_file_name("../lib/libmpi.so"));
        let library = if library.exists() { library.to_str().unwrap() } else { "libmpi.so" };
        let lines = self.run(network, &[wrapper, &[&example, library, cap]].concat());
        for [near, far] in [groups, [groups[1], groups[0]]] {
            for rank in near {
                let line = format!("rank {rank} got answers over pshm from {near:?} and over MPI from {far:?}");
                assert!(lines.contains(&line), "{line} is not in {lines:#?}");
            }
        }
    }
}

/// Both launchers are process 1, and share a network namespace, where job names live.
fn two_launches_at_once(find: fn() -> Mpi) {
    let program = unnamed().program(|| {
        let endpoint = Endpoint::join().unwrap();
        let launches = endpoint.exchange(&env::var("LAUNCH").unwrap().parse::<u32>().unwrap()).unwrap();
        if endpoint.rank() == 0 {
            say(format!("{launches:?}"));
            hear();
        }
        endpoint.barrier().unwrap();
    });
    let mpi = find();
    let mut network = Command::new("unshare");
    network.args(["--net", "sh", "-ec", &format!("{LOOPBACK}; echo 'said: up'; exec cat")]);
    let mut network = Process::spawn("the network", network);
    network.expect_line("up");
    let enter = format!("--net=/proc/{}/ns/net", network.pid());
    let folders = [0, 1].map(|_| TempDir::new().unwrap());
    let mut launches = [0, 1].map(|number| {
        let launch = unranked(&program).env("LAUNCH", number.to_string()).env("TMPDIR", folders[number].path());
        let mut launch = launch.prefix([&["nsenter", &enter], &CONTAINED[..], &mpi.words("3")].concat()).spawn();
        // Every rank says that it has started, in no fixed order with rank 0's report.
        let report = std::iter::repeat_with(|| launch.line()).find(|line| line != "started");
        assert_eq!(report, Some(format!("{:?}", [number; 3])));
        launch
    });
    launches.iter_mut().for_each(|launch| launch.tell("leave"));
    Process::expect_success(launches);
}

#[test]
#[ignore = "needs root, ip, and Open MPI on PATH or in TEST_OPEN_MPI"]
fn two_launches_of_open_mpi_do_not_mix() {
    two_launches_at_once(Mpi::open_mpi);
}

#[test]
#[ignore = "needs root, ip, and MPICH on PATH or in TEST_MPICH"]
fn two_launches_of_mpich_do_not_mix() {
    two_launches_at_once(Mpi::mpich);
}

fn the_bench_joins(mpi: &Mpi) {
    let lines = mpi.run(LOOPBACK, &[env!("CARGO_BIN_EXE_pshm"), "bench", "barrier", "--count", "10", "--json"]);
    let rows = lines.iter().filter_map(|line| serde_json::from_str::<serde_json::Value>(line).ok());
    assert_eq!(Vec::from_iter(rows.map(|row| row["ranks"].clone())), [4], "{lines:#?}");
}

#[test]
#[ignore = "needs root, ip, and Open MPI on PATH or in TEST_OPEN_MPI"]
fn the_bench_joins_a_launch_of_open_mpi() {
    the_bench_joins(&Mpi::open_mpi());
}

#[test]
#[ignore = "needs root, ip, and MPICH on PATH or in TEST_MPICH"]
fn the_bench_joins_a_launch_of_mpich() {
    the_bench_joins(&Mpi::mpich());
}

#[test]
#[ignore = "needs root, ip, and MPICH on PATH or in TEST_MPICH"]
fn the_example_spans_two_hosts_with_interleaved_ranks() {
    let mpich = Mpi::mpich();
    // MPICH takes all four for one node, so it is told to use the wire.
    let script = "export MPIR_CVAR_NOLOCAL=1 MPIR_CVAR_CH4_NETMOD=ofi FI_PROVIDER=tcp FI_TCP_IFACE=wire
        exec ip netns exec host$((PMI_RANK % 2)) \"$@\"";
    mpich.run_example(TWO_HOSTS, &["sh", "-c", script, "sh"], "1024", [[0, 2], [1, 3]]);
}

#[test]
#[ignore = "needs root, ip, and Open MPI on PATH or in TEST_OPEN_MPI"]
fn the_example_runs_on_open_mpi_with_a_cap() {
    let open_mpi = Mpi::open_mpi();
    open_mpi.run_example(LOOPBACK, &["env", "OMPI_MCA_pml=ob1", "OMPI_MCA_btl=self,sm"], "2", [[0, 1], [2, 3]]);
}
