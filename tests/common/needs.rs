//! What a test may need beyond Linux, Rust, a C compiler and an ordinary user.
//!
//! Such a test carries `#[ignore = "needs ..."]`. If it is run all the same, these checks fail it with the cause.

use std::path::PathBuf;
use std::process::Command;

#[track_caller]
pub fn root() {
    assert!(nix::unistd::geteuid().is_root(), "this test needs root, to become other users");
}

/// Commands must be able to run under this prefix, such as `unshare --mount`.
#[track_caller]
pub fn prefix(words: &[&str]) {
    succeeds(&[words, &["true"]].concat());
}

#[track_caller]
pub fn tools(names: &[&str]) {
    for name in names {
        succeeds(&[name, "--version"]);
    }
}

#[track_caller]
pub fn succeeds(words: &[&str]) {
    let cause = match Command::new(words[0]).args(&words[1..]).output() {
        Ok(run) if run.status.success() => return,
        Ok(run) => format!("{}; {}", run.status, String::from_utf8_lossy(&run.stderr).trim()),
        Err(error) => error.to_string(),
    };
    panic!("this test needs `{}` to work: {cause}", words.join(" "));
}

/// Returns the path in an environment variable, which must name `what`.
#[track_caller]
pub fn path_in(variable: &str, what: &str) -> PathBuf {
    let path = std::env::var_os(variable).map(PathBuf::from).filter(|path| path.exists());
    path.unwrap_or_else(|| panic!("this test needs {variable} to name {what}"))
}
