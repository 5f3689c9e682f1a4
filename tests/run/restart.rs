//! `pshm run --restart`.

use std::os::unix::fs::symlink;

use pshm::{Endpoint, Error};

use super::*;

#[track_caller]
fn expect_no_restart(outcome: &Outcome, status: i32) {
    outcome.expect(status, &[]);
    assert!(!outcome.stderr.contains("; restart"), "{}", outcome.stderr);
}

#[test]
fn a_replacement_takes_the_same_place_beside_the_others() {
    let script = "echo $PSHM_RESTART $PSHM_JOB $PSHM_SIZE $(grep Cpus_allowed_list /proc/self/status)
        case $PSHM_RANK$PSHM_RESTART in 00) cat;; 10) printf unfinished; exit 3;; 11) kill -KILL $$;; esac";
    let launcher = Launcher::start(pshm_run("--restart 5 -np 2 --job demo --pin --tag", script));
    assert!(launcher.stderr.next().unwrap().ends_with("exited with status 3; restart 1 of 5"));
    let second = launcher.stderr.next().unwrap();
    assert!(second.starts_with("pshm run: rank 1 (pid ") && second.ends_with("killed by SIGKILL; restart 2 of 5"));
    let outcome = launcher.finish();
    outcome.expect(0, &[]);
    assert_eq!(outcome.stderr, "");
    let place = outcome.stdout[1].strip_prefix("[1] 0 demo 2 Cpus").unwrap();
    let again = |restart| format!("[1] {restart} demo 2 Cpus{place}");
    assert!(outcome.stdout[0].starts_with("[0] 0 demo 2"));
    assert_eq!(outcome.stdout[2..], [again(1), again(2), "[1] unfinished".into()]);
}

#[test]
fn a_first_start_hides_an_inherited_count() {
    assert_eq!(run(through("PSHM_RESTART=4 exec", &pshm_run("-n 1", "echo $PSHM_RESTART"))).stdout, ["0"]);
}

#[test]
fn the_ranks_share_the_restarts() {
    let script = "case $PSHM_RANK$PSHM_RESTART in 10) exit 3;; 11) exec sleep 100;; esac
        read line; echo $PSHM_RESTART $line; exit 7";
    let mut launcher = Launcher::start(pshm_run("-n 2 --restart 2", script));
    assert!(launcher.stderr.next().unwrap().ends_with("restart 1 of 2"));
    launcher.child.stdin.as_mut().unwrap().write_all(b"first\nsecond\nthird\n").unwrap();
    let outcome = launcher.finish();
    outcome.expect(7, &["status 7; restart 2 of 2", "status 7; ending the others"]);
    assert_eq!(outcome.stdout, ["0 first", "1 second"]);
}

#[test]
fn restarts_use_up_no_files() {
    let outcome =
        run(through("ulimit -n 64; exec", &pshm_run("-n 1 --tag --restart 200", "echo $PSHM_RESTART; false")));
    outcome.expect(1, &["restart 200 of 200"]);
    assert_eq!(BTreeSet::from_iter(outcome.stdout), (0..=200).map(|restart| format!("[0] {restart}")).collect());
}

#[test]
fn a_bad_count_is_refused() {
    for count in ["-1", "1.5", "many", "4294967296"] {
        run(pshm_run(&format!("-n 1 --restart {count}"), "true")).expect(2, &["restarts must be 0 to"]);
    }
    expect_no_restart(&run(pshm_run("-n 1 --restart 0", "exit 3")), 3);
}

#[test]
fn only_the_failed_ranks_leftovers_are_killed() {
    let script = format!(
        r#"case $PSHM_RANK$PSHM_RESTART in
             00) sh -c 'trap "" TERM; sh -c "echo \$\$ >&2; exec sleep 100"; true' & read line; exit 1;;
             01) echo again; exec sleep 100;;
             10) orphan=$(sleep 100 >&- & echo $!); echo $orphan; {SLEEPER};;
           esac"#
    );
    let mut launcher = Launcher::start(pshm_run("-n 2 --restart 1", &script));
    let (grandchild, others) = (launcher.stderr.pids(1)[0], launcher.stdout.pids(2));
    launcher.close_stdin();
    launcher.stdout.expect(1, "again");
    assert!(is_dead(grandchild) && !others.iter().copied().any(is_dead));
    launcher.signal(SIGTERM);
    launcher.finish().expect(143, &[]);
    assert!(others.into_iter().all(is_dead));
}

#[test]
fn no_restart_follows_a_rank_that_has_finished() {
    let launcher = Launcher::start(pshm_run("-n 2 --restart 1", "[ $PSHM_RANK = 1 ] && exec echo $$; cat; exit 3"));
    let finished = launcher.stdout.pids(1)[0];
    eventually("rank 1 is reaped", || state(finished).is_none());
    let outcome = launcher.finish();
    outcome.expect(3, &["not restarting rank 0, because another rank has finished"]);
    expect_no_restart(&outcome, 3);
}

#[test]
fn no_restart_follows_a_signal_to_the_launcher() {
    for (signal, status) in [(SIGTERM, 3), (SIGHUP, 3), (SIGALRM, 142)] {
        let command = pshm_run("-n 2 --restart 9", &format!("trap 'exit 3' TERM HUP; {IDLE}"));
        let launcher = Launcher::start(through("exec env --default-signal", &command));
        launcher.stdout.expect(2, "ready");
        launcher.signal(signal);
        expect_no_restart(&launcher.finish(), status);
    }
}

#[test]
fn restarts_go_on_after_a_harmless_signal() {
    let script = format!("[ $PSHM_RESTART = 1 ] && exit; trap 'exit 3' USR1; {IDLE}");
    let launcher = Launcher::start(through("trap '' HUP; exec", &pshm_run("-n 1 --restart 1", &script)));
    launcher.stdout.expect(1, "ready");
    launcher.signal(SIGHUP);
    launcher.signal(SIGUSR1);
    launcher.finish().expect(0, &["restart 1 of 1"]);
}

#[test]
fn no_restart_follows_broken_output() {
    for options in ["-n 1 --restart 9", "-n 1 --restart 9 --tag"] {
        let (launcher, reader) = Launcher::start_unread(pshm_run(options, "yes; exit 3"));
        drop(reader);
        expect_no_restart(&launcher.finish(), 3);
    }
    expect_no_restart(&run(through("exec >/dev/full; exec", &pshm_run("-n 1 --restart 9 --tag", "exec yes"))), 141);
}

#[test]
fn a_program_that_cannot_start_is_not_tried_again() {
    expect_no_restart(&run(pshm_run("-n 1 --restart 9 /no/such/program", "")), 127);

    let folder = tempfile::tempdir().unwrap();
    let shell = folder.path().join("sh");
    symlink("/bin/sh", &shell).unwrap();
    let mut command = Command::new(PSHM);
    command.args(["run", "-n", "1", "--restart", "9"]).arg(&shell).args(["-c", r#"rm "$0"; exit 3"#]).arg(&shell);
    let outcome = run(command);
    outcome.expect(3, &["cannot restart rank 0", "command not found"]);
    expect_no_restart(&outcome, 3);
}

#[test]
fn survivors_meet_the_replacement() {
    const IS_RANK: &str = "TEST_IS_RANK";
    if std::env::var_os(IS_RANK).is_none() {
        let mut command = Command::new(PSHM);
        command.args(["run", "-n", "3", "--restart", "1"]).arg(std::env::current_exe().unwrap());
        command.args(["restart::survivors_meet_the_replacement", "--exact", "--nocapture"]).env(IS_RANK, "1");
        return run(command).expect(0, &["rank 1 (pid ", "was killed by SIGKILL; restart 1 of 1"]);
    }
    let restart: u32 = std::env::var("PSHM_RESTART").unwrap().parse().unwrap();
    if restart == 0 {
        let endpoint = Endpoint::join().unwrap();
        if endpoint.rank() == 1 {
            (0..2).for_each(|_| drop(endpoint.recv().unwrap()));
            kill(Pid::this(), SIGKILL).unwrap();
        }
        endpoint.send(1, b"joined").unwrap();
        assert_eq!(endpoint.recv_from(1).unwrap_err(), Error::Died { rank: 1 });
    }
    let endpoint = Endpoint::join().unwrap();
    assert_eq!(endpoint.exchange(&restart).unwrap(), [0, 1, 0]);
    endpoint.barrier().unwrap();
}
