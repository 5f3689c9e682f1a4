//! `pshm info`.

use std::process::Command;

use serde_json::{Value, json};

use crate::common::{Job, needs};
use crate::{PSHM, expect, program, pshm};

#[track_caller]
fn report(command: &mut Command, status: i32) -> Value {
    serde_json::from_str(&expect(command, status).0).unwrap()
}

#[track_caller]
fn settings(variables: &[(&str, &str)], status: i32) -> Value {
    report(pshm("info --json").envs(variables.iter().copied()), status)["settings"].take()
}

fn good(value: impl Into<Value>, source: &str) -> Value {
    json!({ "value": value.into(), "source": source, "error": null })
}

#[test]
fn each_setting_has_its_value_and_its_source() {
    let variables = [
        ("PSHM_QUEUE_DEPTH", "1k"),
        ("GASNET_PSHMNET_QUEUE_DEPTH", "unread"),
        ("PSHM_QUEUE_MEMORY", " "),
        ("GASNET_PSHMNET_QUEUE_MEMORY", "4096"),
        ("PSHM_JOIN_TIMEOUT", "500ms"),
        ("PSHM_HUGE_PAGES", "yes"),
    ];
    let expected = json!({
        "job": good((), "default"),
        "rank": good(0, "default"),
        "size": good(1, "default"),
        "queue_depth": good(1024, "PSHM_QUEUE_DEPTH"),
        "queue_memory": good(1 << 30, "GASNET_PSHMNET_QUEUE_MEMORY"),
        "pending_limit": good(1024, "default"),
        "receive_limit": good(1 << 30, "default"),
        "unmatched_limit": good(64 << 20, "default"),
        "direct_threshold": good((), "default"),
        "huge_pages": good(true, "PSHM_HUGE_PAGES"),
        "join_timeout": good(0.5, "PSHM_JOIN_TIMEOUT"),
        "log": good("warn", "default"),
    });
    assert_eq!(settings(&variables, 0), expected);
}

#[test]
fn it_agrees_with_a_rank_that_has_joined() {
    Job::new(3).env("PSHM_PENDING_LIMIT", "2k").run(|endpoint| {
        let settings = &report(Command::new(PSHM).args(["info", "--json"]), 0)["settings"];
        let limits = endpoint.limits();
        assert_eq!(settings["rank"], good(endpoint.rank(), "PSHM_RANK"));
        assert_eq!(settings["queue_depth"], good(limits.queue_depth, "default"));
        assert_eq!(settings["queue_memory"], good(limits.queue_memory, "default"));
        assert_eq!(settings["pending_limit"], good(limits.pending_limit, "PSHM_PENDING_LIMIT"));
    });
}

#[test]
fn a_launcher_is_named_unless_pshms_variables_win() {
    let open_mpi = [("OMPI_COMM_WORLD_LOCAL_RANK", "2"), ("OMPI_COMM_WORLD_LOCAL_SIZE", "4"), ("PMIX_NAMESPACE", "x")];
    let launched = settings(&open_mpi, 0);
    assert_eq!([&launched["rank"], &launched["size"]], [&good(2, "openmpi"), &good(4, "openmpi")]);
    assert_eq!(launched["job"]["source"], "openmpi");

    let alone = settings(&[&open_mpi[..], &[("PSHM_SIZE", "1")]].concat(), 0);
    assert_eq!([&alone["rank"], &alone["size"]], [&good(0, "default"), &good(1, "PSHM_SIZE")]);
}

#[test]
fn bad_settings_are_shown_among_the_good() {
    let bad = [("PSHM_QUEUE_DEPTH", "lots"), ("PSHM_JOIN_TIMEOUT", "-1"), ("PSHM_LOG", "a=b"), ("PSHM_RANK", "first")];
    let variables = [&bad[..], &[("PSHM_JOB", "red\x1b[31m\n"), ("PSHM_RECEIVE_LIMIT", "2k")]].concat();
    let settings = settings(&variables, 1);
    for (name, (variable, _)) in ["queue_depth", "join_timeout", "log", "rank"].into_iter().zip(bad) {
        assert!(settings[name]["error"].as_str().unwrap().contains(variable), "{settings}");
        assert_eq!(settings[name]["value"], Value::Null);
    }
    assert_eq!(settings["receive_limit"], good(2048, "PSHM_RECEIVE_LIMIT"));
    assert_eq!(settings["job"], good("red\x1b[31m\n", "PSHM_JOB"));

    let (text, _) = expect(pshm("info").envs(variables), 1);
    assert!(text.contains(r#"error: PSHM_QUEUE_DEPTH is "lots""#) && text.contains(r"red\u{1b}[31m\n"), "{text}");
}

#[test]
fn the_limits_are_those_of_the_caller() {
    let script = r#"ulimit -n 50; ulimit -f 2048; exec "$0" info --json"#;
    let machine = &report(&mut program(&["sh", "-c", script, PSHM]), 0)["machine"];
    assert_eq!(machine["open_files_limit"], 50);
    // Shells count in blocks of either size.
    assert!([1 << 20, 2 << 20].contains(&machine["file_size_limit"].as_u64().unwrap()), "{machine}");
    assert!((1..=machine["memory"].as_u64().unwrap()).contains(&machine["memory_free"].as_u64().unwrap()));
    assert_ne!(machine["cuda"]["gpus"] == json!([]), machine["cuda"]["error"].is_null());
}

#[test]
#[ignore = "needs strace"]
fn forbidden_calls_are_found_by_trying_them() {
    let forbid = ["strace", "-f", "-o", "/dev/null", "-e", "inject=process_vm_readv,membarrier:error=EPERM"];
    needs::prefix(&forbid);
    let machine = &report(program(&forbid).args([PSHM, "info", "--json"]), 0)["machine"];
    assert_eq!([&machine["process_vm_readv"], &machine["membarrier"]], [false; 2]);
}
