//! What needs a driver, against the mock of one.

use crate::*;

struct Machine(Pool, std::path::PathBuf);

fn uuid(gpu: usize) -> String {
    [8, 4, 4, 4, 12].iter().fold("GPU".into(), |uuid, &len| format!("{uuid}-{}", (gpu + 1).to_string().repeat(len)))
}

impl Machine {
    fn new() -> Self {
        Self(Pool::new(), common::gpus::mock_driver())
    }

    fn run(&self, variables: &[(&str, &str)], flags: &str) -> Process {
        let mut command = self.0.command("run", flags);
        command.args(["sh", "-c", HOLD]).envs(variables.iter().copied());
        command.env("LD_LIBRARY_PATH", &self.1).env("MOCK_FOLDER", self.0.0.path());
        Process::spawn(format!("gpu run {flags}"), command)
    }

    fn waiter(&self, flags: &str) -> Process {
        let mut job = self.run(&[], flags);
        let pid = job.pid();
        job.await_that("it waits", || self.0.pids("waiting").contains(&pid));
        job
    }

    fn set_free(&self, gpu: usize, mebibytes: usize) {
        fs::write(self.0.0.path().join(format!("free.{gpu}")), mebibytes.to_string()).unwrap();
    }
}

#[test]
#[ignore = "needs the mock driver in TEST_MOCK_DRIVER"]
fn a_command_steps_around_programs_outside_the_queue_and_creates_no_context() {
    let machine = Machine::new();
    [0, 2].into_iter().for_each(|gpu| machine.set_free(gpu, 100));
    let mut first = machine.run(&[], "--gpus 0-2 --min-free 8G");
    first.expect_line("1");
    expect_error(machine.run(&[], "--min-free 17GiB"), 2, "more memory than");
    for flags in ["--min-free 8000", "--min-free 0.5"] {
        expect_error(machine.run(&[], flags), 2, "give a unit");
    }
    let mut second = machine.waiter("--min-free 8G");
    // It keeps nobody from the GPUs that it cannot use.
    let mut modest = machine.run(&[], "");
    modest.expect_line("0");
    machine.set_free(2, 8192);
    second.expect_line("2");
    [first, second, modest].into_iter().for_each(finish);
    assert!(!machine.0.0.path().join("context").exists());
}

#[test]
#[ignore = "needs the mock driver in TEST_MOCK_DRIVER"]
fn it_keeps_its_turn_for_memory_that_a_command_of_the_pool_has() {
    let machine = Machine::new();
    let mut holder = machine.run(&[], "--gpus 0 --tokens 2");
    holder.expect_line("0");
    machine.set_free(0, 100);
    let [mut large, mut small] = ["--min-free 8G", ""].map(|flags| machine.waiter(flags));
    machine.set_free(0, 16000);
    large.expect_line("0");
    finish(holder);
    small.expect_line("0");
    [large, small].into_iter().for_each(finish);
}

#[test]
#[ignore = "needs the mock driver in TEST_MOCK_DRIVER"]
fn an_allotment_may_name_the_gpus_in_another_way_than_the_pool() {
    for (flags, visible, expected) in [("", "2".into(), uuid(2)), ("--gpus 0-2", uuid(2), "2".into())] {
        let machine = Machine::new();
        let mut first = machine.run(&[], flags);
        first.line();
        let mut second = machine.run(&[(VISIBLE, &visible)], "--min-free 1G");
        second.expect_line(&expected);
        [first, second].into_iter().for_each(finish);
    }
}

#[test]
#[ignore = "needs the mock driver in TEST_MOCK_DRIVER"]
fn a_mig_device_is_named_as_nvidia_smi_names_it() {
    let machine = Machine::new();
    let mut job = machine.run(&[("MOCK_MIG", "1"), (VISIBLE, "2")], "");
    job.expect_line(&uuid(2).replace("GPU", "MIG"));
    finish(job);
}
