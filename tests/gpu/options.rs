//! Creating and joining a partition.

use pshm::gpu::{CopyEngines, EngineOrder, Mode, Partition};
use pshm::{Deadline, Error};

use crate::common::say;
use crate::{NAME, Site, gpus, open, program};

#[test]
fn a_joiner_adopts_what_it_omits() {
    let program = program(|| {
        let (_store, partition) = open();
        say(format_args!("{:?} {} {:?}", partition.gpus(), partition.tokens_per_gpu(), partition.mode()));
    });
    let site = Site::new(Partition::options().gpus(["GPU-a", "GPU-b"]).tokens_per_gpu(3).mode(Mode::KFmlp));
    site.launch(&program, 0).spawn().expect_line(r#"["GPU-a", "GPU-b"] 3 KFmlp"#);
    assert_eq!(Partition::options().mode(Mode::KFmlp).open(&site.store, NAME).unwrap().tokens_per_gpu(), 3);
}

#[test]
fn a_differing_option_is_an_error_that_shows_both() {
    let options = Partition::options;
    let cases = [
        (options().gpus(["GPU-a"]), options().gpus(["GPU-b"]), ["GPU-a", "GPU-b"]),
        (gpus(1, 13), options().tokens_per_gpu(17), ["13", "17"]),
        (gpus(1, 1).mode(Mode::Rgem), options().mode(Mode::KFmlp), ["Rgem", "KFmlp"]),
        (gpus(1, 1).cpus(13), options().cpus(17), ["13", "17"]),
        (gpus(1, 1).affinity(true), options().affinity(false), ["true", "false"]),
        (gpus(1, 1).relaxed(true), options().relaxed(false), ["true", "false"]),
        (gpus(1, 1).group_locks(true), options().group_locks(false), ["true", "false"]),
        (gpus(1, 1).copy_engines(CopyEngines::One), options().copy_engines(CopyEngines::InAndOut), ["One", "InAndOut"]),
        (
            gpus(1, 1).engine_order(EngineOrder::Fifo),
            options().engine_order(EngineOrder::Priority),
            ["Fifo", "Priority"],
        ),
    ];
    for (creator, joiner, values) in cases {
        let error = joiner.open(&Site::new(creator).store, NAME).unwrap_err();
        let shows_both = values.iter().all(|value| error.to_string().contains(value));
        assert!(matches!(error, Error::Conflict { .. }) && shows_both, "{values:?}: {error}");
    }
}

#[test]
fn bad_options_create_nothing() {
    let site = Site::new(gpus(1, 1));
    let twice = Partition::options().gpus(["0", "0"]);
    for options in [gpus(0, 1), gpus(65, 1), gpus(1, 0), gpus(2, usize::MAX), gpus(1, 1).cpus(0), twice] {
        assert!(options.open(&site.store, "other").is_err());
        assert!(matches!(Partition::options().open(&site.store, "other"), Err(Error::NotFound { .. })));
    }
}

#[test]
fn partitions_share_nothing() {
    let site = Site::new(gpus(1, 1));
    let other = gpus(1, 1).open(&site.store, "other").unwrap();
    let mut task = site.partition.task("");
    let _token = task.acquire_by(Deadline::NOW).unwrap();
    assert!(other.requests().unwrap().is_empty());
    assert!(other.task("").acquire_by(Deadline::NOW).is_ok());
}
