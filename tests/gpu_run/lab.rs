//! Several GPUs, priorities, allotments and groups.

use std::io::{BufRead, BufReader};
use std::os::unix::fs::{MetadataExt, PermissionsExt};

use crate::*;

#[test]
fn a_large_command_gets_all_its_gpus_and_small_ones_do_not_pass_it() {
    let pool = Pool::new();
    let mut first = pool.enter("--gpus 0-2,6 --count 2", HOLD);
    first.expect_line("0,1");
    let [mut large, mut small] = ["--count 3", ""].map(|flags| pool.enter(flags, HOLD));
    expect_error(pool.run("--count 5", &["true"]), 2, "--count is 5, but the pool has only 4 GPUs");
    expect_error(pool.run("--timeout 0", &["true"]), 124, "--timeout");
    let shown = Vec::from_iter(pool.requests().iter().map(|it| json!([it["gpu"], it["gpus"], it["count"]])));
    assert_eq!(shown, [json!(["0,1", ["0", "1"], 2]), json!([null, [], 3]), json!([null, [], 1])]);
    finish(first);
    // The first gives its GPUs back one by one, and the large one may look in between.
    let shares = [large.line(), small.line()];
    assert!(shares == ["0,1,2", "6"] || shares == ["0,2,6", "1"], "{shares:?}");
    [large, small].into_iter().for_each(finish);
    pool.assert_gone();
}

#[test]
fn commands_of_all_sizes_that_start_at_once_never_share_a_gpu() {
    let pool = Pool::new();
    let script =
        r#"cd "$0" && gpus=$(echo $CUDA_VISIBLE_DEVICES | tr , ' ') && mkdir $gpus && sleep 0.02 && rmdir $gpus"#;
    let start = |number: usize| {
        let flags = format!("--gpus 0-3 --count {} --priority {}", 1 + number % 4, number % 3);
        pool.run(&flags, &["sh", "-c", script, pool.0.path().to_str().unwrap()])
    };
    Process::expect_success((0..24).map(start));
    pool.assert_gone();
}

#[test]
fn after_a_kill_none_of_its_gpus_is_used_until_all_its_processes_have_gone() {
    let pool = Pool::new();
    let mut job = pool.enter("--gpus 0,1 --count 2", FAMILY);
    let [_, command, grandchild] = family(&mut job);
    let next = [(); 2].map(|()| pool.enter("", &none_of(&[command, grandchild])));
    job.kill();
    Process::expect_success(next);
}

#[test]
fn a_higher_priority_goes_first_and_equals_go_by_arrival() {
    let pool = Pool::new();
    let holder = pool.enter("--gpus 0,1 --count 2", HOLD);
    let flags = ["--priority -1", "--count 2", "--priority 7", "", "--priority=+7 --count 2"];
    let mut jobs = flags.map(|flags| Some(pool.enter(flags, HOLD)));
    let order = [2, 4, 1, 3, 0];
    assert_eq!(pool.pids("waiting"), order.map(|at| jobs[at].as_ref().unwrap().pid()));
    assert!(pool.requests().iter().map(|request| request["priority"].as_i64().unwrap()).eq([0, 7, 7, 0, 0, -1]));
    expect_error(pool.run("--priority high", &["true"]), 2, "give a whole number");
    finish(holder);
    for mut job in order.map(|at| jobs[at].take().unwrap()) {
        job.line();
        finish(job);
    }
}

#[test]
fn a_command_gets_only_the_gpus_that_it_was_allotted() {
    for (gpus, [all, last]) in [("0-2", ["2, 01", "2"]), ("GPU-aa11,GPU-bb22,GPU-cc33", ["gpu-CC,GPU-bb22", "GPU-c"])] {
        let pool = Pool::new();
        let allotted = |visible: &str, flags: &str| {
            let mut command = pool.command("run", flags);
            command.args(["sh", "-c", HOLD]).env(VISIBLE, visible);
            Process::spawn("gpu run", command)
        };
        // With --gpus, the variable does not count.
        let mut first = allotted(last, &format!("--gpus {gpus}"));
        let (first_gpu, mut second) = (first.line(), allotted(last, ""));
        let last_gpu = second.line();
        assert!(["0", "GPU-aa11"].contains(&&*first_gpu) && ["2", "GPU-cc33"].contains(&&*last_gpu));
        let mut waiter = allotted(last, "");
        waiter.await_that("it waits", || pool.pids("waiting").len() == 1);
        pool.run("--timeout 0", &["true"]).expect_exit(0);
        expect_error(allotted(all, "--count 3"), 2, "CUDA_VISIBLE_DEVICES allots only 2 GPUs");
        let other = if gpus == "0-2" { "7" } else { "GPU-dd" };
        for none in [other, "", "NoDevFiles", &format!("-1,{last}")] {
            expect_error(allotted(none, ""), 1, "but the pool has only");
        }
        finish(second);
        waiter.expect_line(&last_gpu);
        [first, waiter].into_iter().for_each(finish);
    }
}

#[test]
fn a_command_inside_another_has_the_outer_ones_allotment() {
    let pool = Pool::new();
    let holder = pool.enter("--gpus 0-3", HOLD);
    let mut outer = pool.command("run", "--");
    outer.arg(PSHM).args(pool.command("run", "printenv").get_args()).arg(VISIBLE).env(VISIBLE, "1,3");
    assert_eq!(output(Process::spawn("gpu run", outer), 0), ["3"]);
    finish(holder);
}

#[test]
fn an_ancestor_with_a_holders_process_id_does_not_widen_the_allotment() {
    // As when the holder is in another container, and has the same id there.
    let pool = Pool::new();
    let first = pool.enter("--gpus 0-2", HOLD);
    let store = pshm::Store::open(pool.0.path().join("pool")).unwrap();
    let mut task = pshm::gpu::Partition::options().open(&store, "gpu run").unwrap().task("");
    let token = task.acquire().unwrap();
    let mut command = pool.command("run", "--timeout 0 true");
    command.env(VISIBLE, token.gpu().to_string());
    expect_error(Process::spawn("gpu run", command), 124, "--timeout");
    finish(first);
}

#[test]
fn a_waiting_command_says_so_once_and_only_on_a_terminal() {
    let (pool, terminal) = (Pool::new(), nix::pty::openpty(None, None).unwrap());
    let holder = pool.enter("--gpus 0,1", HOLD);
    let mut command = Command::new("sh");
    command.args(["-c", r#"exec "$@" 2>"$0""#]).arg(nix::unistd::ttyname(&terminal.slave).unwrap()).arg(PSHM);
    command.args(pool.command("run", "--count 2 --timeout 2 true").get_args()).env_remove(VISIBLE);
    let mut on_terminal = Process::spawn("gpu run", command);
    assert_eq!(output(pool.run("--count 2 --timeout 1", &["true"]), 124).len(), 1);
    on_terminal.expect_exit(124);
    File::from(terminal.slave).write_all(b"$").unwrap();
    let text =
        String::from_utf8(BufReader::new(File::from(terminal.master)).split(b'$').next().unwrap().unwrap()).unwrap();
    assert_eq!(text.matches("waiting for 2 GPUs among 0,1; `pshm gpu status --pool=/").count(), 1, "{text}");
    finish(holder);
}

#[test]
#[ignore = "needs root"]
fn a_groups_users_share_a_pool_whoever_started_it() {
    common::needs::root();
    // Sticky, as /dev/shm is. The users need no account, but they must be able to start the program.
    let pool = Pool(tempfile::tempdir_in("/tmp").unwrap());
    fs::set_permissions(&pool.0, fs::Permissions::from_mode(0o1777)).unwrap();
    let program = pool.0.path().join("pshm");
    assert!(Command::new("cp").arg(PSHM).arg(&program).status().unwrap().success());
    let as_user = |user: u32, groups: &str, verb: &str, flags: &str| {
        let mut command = Command::new("setpriv");
        command.args([format!("--reuid={user}"), format!("--regid={user}"), format!("--groups={groups}")]);
        command.args(["--pdeathsig=keep", "sh", "-c", r#"umask 077; exec "$0" "$@""#]).arg(&program);
        command.args(pool.command(verb, flags).get_args()).args(["sh", "-c", HOLD].iter().filter(|_| verb == "run"));
        command.current_dir("/").env_remove(VISIBLE);
        Process::spawn(format!("user {user}"), command)
    };
    let mut alice = as_user(61001, "61000", "run", "--group 61000 --gpus 0");
    alice.expect_line("0");
    let file = fs::metadata(pool.0.path().join("pool")).unwrap();
    assert_eq!((file.mode() & 0o777, file.gid()), (0o660, 61000));
    expect_error(as_user(61003, "61003", "run", "--group 61000"), 1, "not in group 61000");
    expect_error(as_user(61002, "61000", "run", ""), 1, "belongs to user 61001");
    let mut bob = as_user(61002, "61000", "run", "--group 61000");
    let users = || {
        let lines = output(as_user(61002, "61000", "status", "--group 61000 --json"), 0);
        Vec::from_iter(lines.iter().map(|line| serde_json::from_str::<Value>(line).unwrap()["user"].clone()))
    };
    bob.await_that("both are listed", || users() == ["61001", "61002"]);
    alice.kill();
    bob.expect_line("0");
    finish(bob);

    // Only Alice could remove the file. The next command sets the pool's GPUs all the same.
    let mut bob = as_user(61002, "61000", "run", "--group 61000 --gpus 4,5");
    bob.expect_line("4");
    let mut alice = as_user(61001, "61000", "run", "--group 61000");
    alice.expect_line("5");
    [bob, alice].into_iter().for_each(finish);
    assert!(!pool.0.path().join("pool").exists());
}

#[test]
fn a_groups_pool_has_a_name_of_its_own() {
    let (name, group) = (common::Job::new(1).name(), nix::unistd::getegid().to_string());
    let file = format!("/dev/shm/pshm.gpu.g{group}.{name}");
    let mut command = Command::new(PSHM);
    command.args(["gpu", "run", "--pool", &name, "--group", &group, "--gpus", "0", "stat", "--format=%a", &file]);
    assert_eq!(output(Process::spawn("gpu run", command), 0), ["660"]);
    assert!(!Path::new(&file).exists());
}

#[test]
fn asking_for_free_memory_without_a_driver_is_an_error() {
    // No driver knows this GPU.
    expect_error(Pool::new().run("--gpus 63 --min-free 1G", &["true"]), 1, "--min-free needs NVIDIA's driver");
}
