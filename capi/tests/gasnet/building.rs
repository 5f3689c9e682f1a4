//! The files that clients' build systems look for.

use std::fs;
use std::process::Command;

use tempfile::TempDir;

use crate::common::{built, needs, source};
use crate::{expect_mention, expect_passes, forked, output_of};

const MAKEFILE: &str = "
include conduit/smp-seq.mak
WARNINGS = -Wall -Wextra -Wshadow -Werror -I\"$$TESTS/common\"
made:
\t$(GASNET_CC) $(GASNET_CPPFLAGS) $(GASNET_CFLAGS) $(WARNINGS) -c \"$$TESTS/gasnet/transfers.c\"
\t$(GASNET_LD) $(GASNET_LDFLAGS) -s transfers.o $(GASNET_LIBS) -o made
configured:
\t$(GASNET_CXX) $(WARNINGS) -s -x c++ \"$$TESTS/gasnet/transfers.c\" -o configured \\
\t\t$(shell pkg-config --cflags --libs gasnet-smp-par)
";

#[test]
#[ignore = "needs make, pkg-config and c++"]
fn programs_build_as_with_gasnet_and_need_no_shared_library() {
    needs::tools(&["make", "pkg-config", "c++"]);
    let folder = TempDir::new().unwrap();
    let prefix = folder.path().join("Bob's #1 & only");
    let mut install = Command::new(source("install"));
    install.arg(built()).env("PREFIX", &prefix).env_remove("DESTDIR");
    output_of(install, 0);
    std::os::unix::fs::symlink(prefix.join("include/smp-conduit"), folder.path().join("conduit")).unwrap();
    fs::write(folder.path().join("Makefile"), MAKEFILE).unwrap();

    let run = |words: &[&str]| {
        let mut command = Command::new(words[0]);
        command.args(&words[1..]).current_dir(folder.path()).env("TESTS", source("tests"));
        command.env("PKG_CONFIG_PATH", prefix.join("lib/pkgconfig"));
        output_of(command, 0)
    };
    assert_eq!(run(&["pkg-config", "--modversion", "gasnet-smp-seq"]), ["1.28.2"]);
    // Caffeine takes the real path of this.
    let compiler = run(&["pkg-config", "--variable=GASNET_CC", "gasnet-smp-par"]);
    assert_eq!(compiler, run(&["sh", "-c", "command -v ${CC:-cc}"]));
    expect_mention(&run(&["grep", "RELEASE", "conduit/../gasnet_config.h"]), "GASNET_RELEASE_VERSION_MINOR 28");
    let commands = run(&["make", "-j2", "made", "configured"]);
    expect_mention(&commands, "-DGASNET_SEQ");
    expect_mention(&commands, "-DGASNET_PAR");

    fs::remove_dir_all(prefix).unwrap();
    for program in ["made", "configured"] {
        expect_passes(forked(2, &folder.path().join(program)), 2);
    }
}
