//! Launchers played by their variables.

use pshm::Endpoint;

use crate::common::{Process, Program, hear, say};
use crate::{unnamed, unranked};

const SRUN: &str = "SLURM_JOB_ID=7 SLURM_STEP_ID=0 SLURM_NODEID=2 SLURM_STEP_TASKS_PER_NODE=1,2(x3),5 SLURM_LOCALID=#";
const TORCHRUN: &str = "TORCHELASTIC_RUN_ID=none TORCHELASTIC_RESTART_COUNT=0 MASTER_ADDR=127.0.0.1 MASTER_PORT=29500 \
    GROUP_RANK=0 LOCAL_WORLD_SIZE=2 LOCAL_RANK=# TORCHELASTIC_ERROR_FILE=/logs/none_a/attempt_0/#/error.json";
const OPEN_MPI: &str = "PMIX_NAMESPACE=n@1 OMPI_COMM_WORLD_LOCAL_SIZE=2 OMPI_COMM_WORLD_LOCAL_RANK=#";
const MPICH: &str = "MPI_LOCALNRANKS=2 MPI_LOCALRANKID=#";

/// Says how joining went, and stays in the job until told to go.
fn reporter() -> Program {
    unnamed().program(|| {
        let endpoint = Endpoint::join();
        say(endpoint
            .as_ref()
            .map_or_else(|error| error.to_string(), |job| format!("{} of {}", job.rank(), job.size())));
        hear();
    })
}

/// Later variables win, and `#` stands for the rank. Each test gets ids of its own.
fn start(program: &Program, variables: &str, rank: usize) -> Process {
    let unique = format!("{}-{:?}", std::process::id(), std::thread::current().id());
    let variables = variables.replace('#', &rank.to_string()).replace("=none ", &format!("={unique} "));
    let variables = format!("SLURM_CLUSTER_NAME={unique} PMIX_SERVER_URI2={unique} {variables}");
    let pairs = variables.split_whitespace().map(|pair| pair.split_once('=').unwrap());
    pairs.fold(unranked(program), |launch, (name, value)| launch.env(name, value)).spawn()
}

fn start_pair(program: &Program, variables: &str) -> [Process; 2] {
    let mut ranks = [0, 1].map(|rank| start(program, variables, rank));
    ranks[0].expect_line("0 of 2");
    ranks[1].expect_line("1 of 2");
    ranks
}

#[test]
fn launches_that_differ_in_any_way_run_side_by_side() {
    let program = reporter();
    let long_id = format!("TORCHELASTIC_RUN_ID={}{}", std::process::id(), "a/".repeat(200));
    let launches = [
        (SRUN, ""),
        (SRUN, "SLURM_JOB_ID=8"),
        (SRUN, "SLURM_STEP_ID=1"),
        (SRUN, "SLURM_NODEID=3"),
        (SRUN, "SLURM_RESTART_COUNT=1"),
        (TORCHRUN, ""),
        (TORCHRUN, "MASTER_PORT=29501"),
        (TORCHRUN, "TORCHELASTIC_RESTART_COUNT=1"),
        (TORCHRUN, "GROUP_RANK=1"),
        (TORCHRUN, "TORCHELASTIC_ERROR_FILE=/logs/none_b/attempt_0/#/error.json"),
        (TORCHRUN, &long_id),
    ];
    let _all_alive = launches.map(|(launcher, change)| start_pair(&program, &format!("{launcher} {change}")));
}

#[test]
fn the_inner_launcher_wins() {
    let program = reporter();
    let outer_step = format!("{SRUN} SLURM_NODEID=0 SLURM_LOCALID=0");
    let outer_mpi = format!("{OPEN_MPI} OMPI_COMM_WORLD_LOCAL_RANK=0");
    let own = format!("PSHM_JOB={} PSHM_SIZE=2 PSHM_RANK=#", crate::common::Job::new(2).name());
    let _all_alive = [(&outer_step, TORCHRUN), (&outer_step, OPEN_MPI), (&outer_mpi, &own)]
        .map(|(outer, inner)| start_pair(&program, &format!("{outer} {inner}")));
}

#[test]
fn a_chosen_name_keeps_the_launchers_ranks() {
    let program = reporter();
    start_pair(&program, &format!("{MPICH} PSHM_JOB={}", crate::common::Job::new(2).name()));
}

#[test]
fn a_script_outside_a_step_is_a_job_of_one() {
    let program = reporter();
    for change in ["SLURM_STEP_ID=", "SLURM_STEP_ID=4294967290", "SLURM_STEP_ID=-5", "PSHM_SIZE=1"] {
        start(&program, &format!("{SRUN} {change}"), 0).expect_line("0 of 1");
    }
}

#[test]
fn a_bad_variable_is_named() {
    let program = reporter();
    for (launcher, change) in [
        (SRUN, "SLURM_STEP_TASKS_PER_NODE=2(x2)"),
        (SRUN, "SLURM_STEP_TASKS_PER_NODE=2(x"),
        (SRUN, "SLURM_JOB_ID="),
        (TORCHRUN, "LOCAL_RANK=-1"),
        (TORCHRUN, "MASTER_PORT="),
        (OPEN_MPI, "PMIX_NAMESPACE="),
        (MPICH, "PMI_FD=0"),
        (MPICH, "PMI_FD=-1"),
    ] {
        let error = start(&program, &format!("{launcher} {change}"), 0).line();
        assert!(error.starts_with(change.split_once('=').unwrap().0), "{change}: {error}");
    }
}

#[test]
fn workers_that_are_all_told_local_rank_0_join() {
    let program = reporter();
    let virtual_ranks = format!("{TORCHRUN} LOCAL_RANK=0 CUDA_VISIBLE_DEVICES=#");
    for change in ["", "TORCHELASTIC_ERROR_FILE= RANK=1# GROUP_RANK=5 GROUP_WORLD_SIZE=6 WORLD_SIZE=12"] {
        start_pair(&program, &format!("{virtual_ranks} {change}"));
    }
}

#[test]
fn a_join_that_times_out_names_the_launcher_and_the_way_out() {
    let error = start(&reporter(), &format!("{SRUN} PSHM_JOIN_TIMEOUT=10ms"), 0).line();
    assert!(error.contains("srun's variables") && error.contains("PSHM_SIZE=1"), "{error}");
}
