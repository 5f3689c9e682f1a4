//! Settings, from the builder and from the environment.

use pshm::{Builder, Endpoint, Error};
use tracing::Level;

use crate::assert_fails;
use crate::common::Job;
use crate::events::record;

const DEPTH: &str = "PSHM_QUEUE_DEPTH";
const MEMORY: &str = "PSHM_QUEUE_MEMORY";
const GASNET_DEPTH: &str = "GASNET_PSHMNET_QUEUE_DEPTH";
const GASNET_MEMORY: &str = "GASNET_PSHMNET_QUEUE_MEMORY";

/// Joins a job of one, and returns its depth and memory and the warnings. The values come from
/// the refusal of a second endpoint that asks for others.
fn outcome(builder: Builder) -> ([u64; 2], String) {
    let (_endpoint, warnings) = record(Level::WARN, || builder.join().unwrap());
    let in_use = |depth| match Endpoint::builder().queue_depth(depth).queue_memory(12_345_678).join() {
        Err(Error::Differs { theirs, .. }) => theirs,
        result => panic!("expected a difference, got {result:?}"),
    };
    let depth = in_use(12_345);
    let memory = in_use(depth as usize);
    ([depth, memory], warnings)
}

fn job_with(variables: &[(&str, &str)]) -> Job {
    variables.iter().fold(Job::new(1), |job, (name, value)| job.env(name, value))
}

#[test]
fn variables_set_the_queues_under_either_name() {
    let cases: [(&[_], _); 5] = [
        (&[("GASNET_PSHM_NETWORK_DEPTH", "64")], [64, 8 << 20]),
        (&[(DEPTH, "2k"), (MEMORY, "2097152")], [2048, 2 << 20]),
        (&[(GASNET_DEPTH, "32"), (GASNET_MEMORY, "3")], [32, 3 << 20]),
        (&[(GASNET_DEPTH, "32"), (GASNET_MEMORY, "1536KB")], [32, 1536 << 10]),
        (&[(DEPTH, "8"), (MEMORY, "4MiB"), (GASNET_DEPTH, "32"), (GASNET_MEMORY, "3")], [8, 4 << 20]),
    ];
    for (variables, used) in cases {
        job_with(variables).run_unjoined(|| assert_eq!(outcome(Endpoint::builder()), (used, String::new())));
    }
}

#[test]
fn the_builder_overrides_variables() {
    job_with(&[(DEPTH, "8"), (MEMORY, "unreadable")]).run_unjoined(|| {
        let builder = Endpoint::builder().queue_depth(16).queue_memory(5 << 20);
        assert_eq!(outcome(builder), ([16, 5 << 20], String::new()));
    });
}

#[test]
fn a_value_out_of_range_moves_to_the_limit_with_a_warning() {
    let expect = |builder, limits: [u64; 2]| {
        let (used, warnings) = outcome(builder);
        assert_eq!((used, warnings.lines().count()), (limits, 2), "{warnings}");
        for ((warning, name), limit) in warnings.lines().zip(["queue depth", "queue memory"]).zip(limits) {
            assert!(warning.contains(name) && warning.ends_with(&format!("using {limit}")), "{warning}");
        }
    };
    let (least, most) = ([4, 1 << 20], [1 << 16, 1 << 30]);
    job_with(&[(DEPTH, "0"), (MEMORY, "1k")]).run_unjoined(|| expect(Endpoint::builder(), least));
    job_with(&[(GASNET_DEPTH, "9999999"), (GASNET_MEMORY, "4096")]).run_unjoined(|| expect(Endpoint::builder(), most));
    job_with(&[]).run_unjoined(|| {
        expect(Endpoint::builder().queue_depth(3).queue_memory(0), least);
        expect(Endpoint::builder().queue_depth(usize::MAX).queue_memory(usize::MAX), most);
    });
}

#[test]
fn an_unreadable_value_is_an_error_that_names_it() {
    for variable in [DEPTH, MEMORY, GASNET_DEPTH, GASNET_MEMORY, "PSHM_JOIN_TIMEOUT", "PSHM_HUGE_PAGES", "PSHM_SIZE"] {
        job_with(&[(variable, "plenty")]).run_unjoined(|| {
            let error = Endpoint::join().unwrap_err().to_string();
            assert!(error.starts_with(variable) && error.contains("plenty"), "{error}");
        });
    }
}

#[test]
fn a_job_of_several_needs_a_name() {
    Job::new(2).env("PSHM_JOB", "").run_unjoined(|| {
        assert_fails!(Endpoint::join(), Error::Setting { name: "PSHM_JOB", .. });
    });
}

#[test]
fn a_limit_can_be_unlimited_but_not_negative() {
    let limits = ["PSHM_PENDING_LIMIT", "PSHM_RECEIVE_LIMIT", "PSHM_DIRECT_THRESHOLD"];
    job_with(&limits.map(|name| (name, " Unlimited"))).run(|endpoint| {
        let pshm::Limits { pending_limit, receive_limit, direct_threshold, .. } = endpoint.limits();
        assert_eq!([pending_limit, receive_limit, direct_threshold], [usize::MAX; 3]);
    });
    for variable in limits {
        job_with(&[(variable, "-1")]).run_unjoined(|| {
            assert_fails!(Endpoint::join(), Error::Setting { name, expected, .. } if name == variable && expected.contains("unlimited"));
        });
    }
}
