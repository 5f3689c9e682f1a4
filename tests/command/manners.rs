//! Pipes, full disks, completions and stopped peers.

use std::fs::File;
use std::process::Command;
use std::thread;
use std::time::Duration;

use nix::sys::signal::Signal;
use pshm::{Deadline, Store};

use crate::common::{Job, hear, needs, say};
use crate::{PSHM, closed_pipe, expect, program, pshm};

/// Runs a check on each subcommand that prints.
fn each_printer(check: impl Fn(&mut Command)) {
    let folder = tempfile::tempdir().unwrap();
    let lines = [
        "--help",
        "--version",
        "run --help",
        "info",
        "info --json",
        "completions bash",
        "gpu status --pool ./pool",
        "gpuspin --store ./store 1 10 0.01",
        "bench barrier --count 2",
    ];
    lines.iter().for_each(|line| check(pshm(line).current_dir(&folder)));
}

#[test]
fn a_closed_pipe_is_a_quiet_success() {
    each_printer(|command| assert_eq!(expect(command.stdout(closed_pipe()), 0).1, "", "{command:?}"));
}

#[test]
fn a_full_disk_is_a_failure_with_a_reason() {
    each_printer(|command| {
        let (_, errors) = expect(command.stdout(File::create("/dev/full").unwrap()), 1);
        let own = Vec::from_iter(errors.lines().filter(|line| !line.starts_with("pshm run: rank 0")));
        assert!(matches!(own[..], [line] if line.contains("No space left")), "{command:?}: {errors}");
    });
}

#[test]
fn a_pipe_gets_no_colour_and_no_progress() {
    each_printer(|command| {
        let (output, errors) = expect(command.env("TERM", "xterm-256color").env("PSHM_LOG", "info"), 0);
        assert!(!output.is_empty() && !(output + &errors).contains(['\x1b', '\r']), "{command:?}");
    });
}

#[test]
fn a_status_survives_the_loss_of_its_message() {
    for (line, status) in [("frobnicate", 2), ("completions dos", 2), ("rm ./no-such-store", 1)] {
        expect(pshm(line).stderr(File::create("/dev/full").unwrap()), status);
    }
}

#[test]
#[ignore = "needs bash"]
fn bash_completes_what_users_may_type() {
    needs::tools(&["bash"]);
    let script = r#"eval "$("$0" completions bash)"; COMP_WORDS=(pshm "$1" "$2") COMP_CWORD=2
            _pshm pshm "$2" "$1"; echo "${COMPREPLY[*]}""#;
    let complete = |words: [&str; 2]| expect(program(&["bash", "-c", script, PSHM]).args(words), 0).0;
    assert_eq!(complete(["bench", "ping"]), "pingpong\n");
    assert_eq!(complete(["info", "--"]), "--json --help\n");
    assert_eq!([complete(["pub", "--su"]), complete(["sub", "--in"])], ["--subscribers\n", "--into\n"]);
    assert_eq!(complete(["gpu", ""]), "-h --help run status help\n");
}

#[test]
fn gpu_status_gives_up_on_a_pool_that_a_stopped_process_has_locked() {
    let lister = Job::new(1).program(|| {
        let store = Store::open(hear()).unwrap();
        say("open");
        while store.list().is_ok() {}
    });
    let folder = tempfile::tempdir().unwrap();
    let store = Store::create(folder.path().join("pool"), 1 << 20).unwrap();
    let mut lister = lister.rank(0).spawn();
    lister.tell(store.path().display());
    lister.expect_line("open");
    lister.stop();
    while store.list_by(Deadline::NOW).is_ok() {
        lister.signal(Signal::SIGCONT);
        thread::sleep(Duration::from_millis(1));
        lister.stop();
    }
    let (_, errors) = expect(pshm("gpu status --pool").arg(store.path()), 124);
    assert!(errors.contains("stopped process"), "{errors}");
}
