//! `make install`, in a copy of the sources, with a stand-in for cargo that links to this test's own build.

mod common;

use std::fs::{self, File};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::{Duration, SystemTime};

use common::{Process, built, needs, source};
use tempfile::TempDir;

const CARGO: &str = r#"
echo "$*" >>cargo.log
mkdir -p "$6/release"
ln -sf "$BUILT/pshm" "$BUILT/libpshm_c.a" "$BUILT/libpshm_c.so" "$BUILT/libpshm_fi.so" "$6/release"
"#;

struct Checkout(TempDir);

impl Checkout {
    fn new() -> Self {
        needs::tools(&["make", "pkg-config"]);
        let checkout = Self(TempDir::new().unwrap());
        let mut copy = Command::new("cp");
        copy.arg("-R").args(["Makefile", "Cargo.toml", "Cargo.lock", "src", "capi", "fabric"]).arg(checkout.0.path());
        copy.current_dir(source(".."));
        Process::spawn("cp", copy).expect_exit(0);
        fs::write(checkout.path("cargo"), CARGO).unwrap();
        checkout
    }

    fn path(&self, relative: &str) -> PathBuf {
        self.0.path().canonicalize().unwrap().join(relative)
    }

    /// Returns its output.
    #[track_caller]
    fn run(&self, status: i32, script: &str) -> String {
        let mut shell = Command::new("sh");
        shell.args(["-ec", script]).current_dir(self.path("")).env_clear();
        shell.env("PATH", std::env::var_os("PATH").unwrap()).env("HOME", self.path("home"));
        shell.env("CARGO", "sh ./cargo").env("BUILT", built());
        let mut process = Process::spawn(script, shell);
        process.expect_exit(status);
        process.output().join("\n")
    }

    fn builds(&self) -> Vec<String> {
        fs::read_to_string(self.path("cargo.log")).unwrap().lines().map(str::to_owned).collect()
    }

    /// The prefix that the pkg-config file under `root` names.
    fn prefix_in(&self, root: &str) -> PathBuf {
        let ask = format!("PKG_CONFIG_PATH={root}/lib/pkgconfig pkg-config --variable=prefix pshm");
        self.run(0, &ask).into()
    }
}

#[test]
#[ignore = "needs make and pkg-config"]
fn programs_link_both_libraries_from_an_awkward_prefix() {
    let checkout = Checkout::new();
    let output = checkout.run(
        0,
        r#"
        prefix="Bob's #1 & only"
        make install PREFIX="./$prefix/"
        export PKG_CONFIG_PATH="$PWD/$prefix/lib/pkgconfig"
        eval "cc capi/examples/ping.c $(pkg-config --cflags --libs pshm) -o shared"
        eval "cc capi/examples/ping.c -static $(pkg-config --static --cflags --libs pshm) -o static" 2>log || cat log
        rm "$prefix/lib/libpshm.so"
        "$prefix/bin/pshm" run -n 1 ./shared
        rm "$prefix/lib/libpshm.so.0"
        ./shared 2>/dev/null || echo needs its soname
        ./static
        pkg-config --modversion pshm
        "#,
    );
    let ping = "rank 0 doubled 20 to 40";
    assert_eq!(output, [ping, "needs its soname", ping, env!("CARGO_PKG_VERSION")].join("\n"));
}

#[test]
#[ignore = "needs make and pkg-config"]
fn destdir_and_a_tilde_are_understood() {
    let checkout = Checkout::new();
    checkout.run(0, "umask 077; make install DESTDIR=stage PREFIX=/opt/pshm-test");
    assert_eq!(checkout.prefix_in("stage/opt/pshm-test"), Path::new("/opt/pshm-test"));
    assert_eq!(checkout.run(0, "grep -rlI \"$PWD\" stage || true; find stage ! -perm -044"), "");
    let command = fs::metadata(checkout.path("stage/opt/pshm-test/bin/pshm")).unwrap();
    assert_eq!(command.permissions().mode() & 0o777, 0o755);
    let scripts = "bash-completion/completions/pshm fish/vendor_completions.d/pshm.fish zsh/site-functions/_pshm";
    let complete = checkout.run(0, &format!("cd stage/opt/pshm-test/share; grep -l keep-going {scripts}"));
    assert_eq!(complete, scripts.replace(' ', "\n"));

    // The second replaces the first.
    checkout.run(0, "make install 'PREFIX=~/local'; make install 'PREFIX=~/local'");
    assert_eq!(checkout.prefix_in("home/local"), checkout.path("home/local"));
}

#[test]
#[ignore = "needs make and pkg-config"]
fn installing_needs_cargo_only_after_a_change() {
    let checkout = Checkout::new();
    let without_cargo = "make install PREFIX=out CARGO=no-such-cargo";
    assert!(checkout.run(2, without_cargo).contains("run 'make' as a user who has it"));
    checkout.run(0, "make FEATURES=cuda");
    checkout.run(0, without_cargo);
    assert!(checkout.path("out/include/pshm.hpp").is_file());
    assert_eq!(checkout.builds().len(), 1);

    let edited = File::open(checkout.path("src/lib.rs")).unwrap();
    edited.set_modified(SystemTime::now() + Duration::from_secs(60)).unwrap();
    checkout.run(2, without_cargo);
    checkout.run(0, "make install PREFIX=out");
    assert_eq!(checkout.builds(), ["build --release --locked --workspace --target-dir target --features cuda"; 2]);
}

#[test]
#[ignore = "needs make and pkg-config"]
fn a_failure_installs_nothing() {
    let checkout = Checkout::new();
    checkout.run(2, "make install DESTDIR=stage CARGO=false");
    for (prefix, cause) in [("", "PREFIX is empty"), ("/a,b", "comma"), ("~no-such-user/x", "nobody's home")] {
        assert!(checkout.run(2, &format!("make install DESTDIR=stage 'PREFIX={prefix}'")).contains(cause));
    }
    assert!(!checkout.path("stage").exists());
}
