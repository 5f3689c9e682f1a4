//! Names, permissions and exit statuses.

use std::ffi::OsString;
use std::fs;
use std::os::unix::ffi::OsStringExt;
use std::os::unix::fs::PermissionsExt;
use std::os::unix::process::CommandExt;
use std::process::Command;

use pshm::{Endpoint, Store};
use serde_json::json;

use crate::common::{Job, Process, Program, hear, needs, say};
use crate::{PSHM, assert_has, assert_refused, column, command, finish, objects, pid, pshm, text};

/// Jobs of two, of which only the first rank ever comes.
fn lone_rank() -> Program {
    Job::new(2).program(|| drop(Endpoint::join()))
}

fn start(program: &Program, name: impl Into<OsString>, prefix: &[&str]) -> Process {
    let mut rank = program.rank(0).env("PSHM_JOB", name).prefix(prefix).spawn();
    rank.await_arrival();
    rank
}

struct Removal<'a>(&'a str);

impl Drop for Removal<'_> {
    fn drop(&mut self) {
        _ = Store::remove(self.0);
    }
}

#[test]
fn names_are_printed_as_harmless_text_and_found_as_printed() {
    let program = lone_rank();
    let (stem, hostile, escaped) = (Job::new(1).name(), "\x1b[2J\n\u{9b}\u{202e}ü", r"\u{1b}[2J\n\u{9b}\u{202e}ü");
    let (name, printed) = (format!("{stem}{hostile}"), format!("{stem}{escaped}"));
    let _removal = Removal(&name);
    let store = Store::create(&name, 1 << 20).unwrap();
    let mut task = pshm::gpu::Partition::options().gpus(["0"]).open(&store, hostile).unwrap().task(hostile);
    let _token = task.acquire().unwrap();
    let _rank = start(&program, &name, &[]);
    let _other = start(&program, OsString::from_vec([stem.as_bytes(), b"\xff"].concat()), &[]);

    for words in [&["ls"][..], &["ls", "--json"], &["inspect", &name], &["inspect", "--json", &name]] {
        let out = pshm(words).out;
        assert!(!out.contains(['\x1b', '\u{9b}', '\u{202e}']) && !out.contains("[2J\n"), "{out:?}");
        assert_has(&out, &stem);
    }
    let both = objects(&["inspect", "--json", &printed]).into();
    assert_eq!(column(&both, "kind"), json!(["job", "store"]));
    assert_eq!(column(&both, "name"), json!([printed, printed]));
    assert_has(&text(&name), &format!("\n{escaped} partition"));
    assert_has(&text(&format!(r"{stem}\xff")), "rank 1 to join");
    assert_has(&pshm(&["inspect", hostile]).errors, escaped);
}

#[test]
fn a_jobs_path_is_found_however_it_is_spelled() {
    let program = lone_rank();
    let folder = tempfile::tempdir().unwrap();
    let (path, long) = (folder.path().display().to_string(), folder.path().join("x".repeat(250)));
    fs::create_dir(&long).unwrap();
    let _ranks = [start(&program, "./", &["env", "-C", &path]), start(&program, &long, &[])];
    for name in [&path, &format!("{path}/"), &format!("{path}/pshm.socket"), long.to_str().unwrap()] {
        assert_eq!(objects(&["inspect", "--json", name]).len(), 1, "{name}");
    }
    assert_eq!(finish(command(&["inspect", "../"]).current_dir(&long)).status, 0);
}

#[test]
#[ignore = "needs user namespaces"]
fn jobs_of_one_name_in_other_namespaces_are_all_shown_with_the_ids_of_this_one() {
    let program = Job::new(1).program(|| drop((Endpoint::join().unwrap(), say(std::process::id()), hear())));
    let (name, container) = (Job::new(1).name(), ["unshare", "--user", "-r", "--net", "--pid", "--kill-child"]);
    needs::prefix(&container);
    let [mut outside, mut inside] =
        [&[][..], &container].map(|prefix| program.rank(0).env("PSHM_JOB", &name).prefix(prefix).spawn());
    outside.line();
    inside.expect_line("1");
    let jobs = objects(&["inspect", "--json", &name]);
    let pids = Vec::from_iter(jobs.iter().map(|job| job["ranks"][0]["pid"].as_i64().unwrap() as i32));
    assert!(pids.len() == 2 && pids.contains(&pid(&outside)) && !pids.contains(&1), "{pids:?}");
}

#[test]
#[ignore = "needs root"]
fn another_user_is_not_allowed_to_look() {
    let program = lone_rank();
    needs::root();
    let (folder, name) = (tempfile::tempdir_in("/tmp").unwrap(), Job::new(1).name());
    fs::set_permissions(&folder, fs::Permissions::from_mode(0o755)).unwrap();
    let [copy, store, closed] = ["pshm", "store", "closed"].map(|name| folder.path().join(name));
    // The build folder may be closed to others. A copy by this process could be open in a child that it has forked.
    assert!(Command::new("install").arg(PSHM).arg(&copy).status().unwrap().success());
    fs::create_dir(&closed).unwrap();
    fs::set_permissions(&closed, fs::Permissions::from_mode(0o700)).unwrap();
    let _held = (Store::create(&store, 100).unwrap(), start(&program, &name, &[]));
    let as_stranger =
        |words: &[&str]| finish(Command::new("timeout").arg("60").arg(&copy).args(words).uid(61004).gid(61004));

    assert_refused(as_stranger(&["inspect", &name]), "not allowed to look at these processes");
    for path in [store, closed.join("store")] {
        assert_refused(as_stranger(&["inspect", path.to_str().unwrap()]), "not allowed to look: it belongs to user 0");
    }
    let listing = as_stranger(&["ls"]);
    assert_eq!((listing.status, listing.out + &listing.errors), (0, String::new()));
}

#[test]
fn statuses_suit_scripts_and_a_closed_pipe_is_quiet() {
    let name = Job::new(1).name();
    assert_refused(pshm(&["inspect", &name]), "no such job or store");
    assert_eq!([pshm(&["inspect"]).status, pshm(&["ls", "--jason"]).status], [2, 2]);
    let _removal = Removal(&name);
    Store::create(&name, 100).unwrap();
    for words in [&["ls"][..], &["inspect", &name]] {
        let (_, writer) = std::io::pipe().unwrap();
        let unread = finish(command(words).stdout(writer));
        assert_eq!((unread.status, unread.errors.as_str()), (0, ""));
        assert_refused(finish(command(words).stdout(fs::File::create("/dev/full").unwrap())), "cannot write");
    }
}
