//! Topics, work queues and services, from C and C++ processes. The programs are in `channel/`.

mod common;

use std::time::Duration;

use common::{Installed, Process, Site, run_each_alone};
use pshm::store::Stored;
use pshm::{Channel, Error};

const PATIENCE: Duration = Duration::from_secs(60);

#[derive(Debug, Clone, Copy, PartialEq, bytemuck::Pod, bytemuck::Zeroable)]
#[repr(C)]
struct Point {
    x: f32,
    y: f32,
}

impl Stored for Point {
    const NAME: &'static str = "Point";
}

/// The role `mirror` answers a slice of points with one part for each, which has x and y swapped.
fn call_the_mirror(site: &Site) {
    let mut mirror = site.start("mirror");
    let channel = Channel::named(site.path());
    assert!(matches!(channel.client::<Point, Point>(), Err(Error::WrongType(_))));
    let client = channel.client::<[Point], Point>().unwrap();
    let mut call = client.send(&[Point { x: 1.0, y: 2.0 }, Point { x: 3.0, y: 4.0 }]).wait_by(PATIENCE).unwrap();
    let parts = std::iter::from_fn(|| call.next_part().wait_by(PATIENCE).unwrap().map(|part| *part));
    assert_eq!(Vec::from_iter(parts), [Point { x: 2.0, y: 1.0 }, Point { x: 4.0, y: 3.0 }]);
    mirror.expect_exit(0);
}

/// The role `greeter` publishes plain bytes.
fn hear_the_greeter(site: &Site) {
    let mut greeter = site.start("greeter");
    let subscriber = Channel::named(site.path()).subscriber::<[u8]>().unwrap();
    assert_eq!(*subscriber.recv().wait_by(PATIENCE).unwrap(), *b"hello");
    greeter.expect_exit(0);
}

/// The survivor is ready once the server has the call.
fn kill_during_a_call(site: &Site, victim: &str, survivor: &str) {
    let (mut victim, mut survivor) = (site.spawn(victim), site.spawn(survivor));
    survivor.expect_line("ready");
    victim.kill();
    survivor.expect_exit(0);
}

#[test]
fn c_publishes_and_subscribes() {
    let installed = Installed::new();
    let program = installed.compile("tests/channel/topics.c");
    run_each_alone(&program, &["loans", "dropping", "history", "stored", "forking"]);
    let site = Site::new(&program);
    Process::expect_success(["reader", "writer", "reader"].map(|role| site.spawn(role)));
    hear_the_greeter(&Site::new(&program));
}

#[test]
fn c_workers_retry_what_others_fail_or_die_with() {
    let installed = Installed::new();
    let program = installed.compile("tests/channel/queues.c");
    Site::new(&program).run("failing");
    Site::new(&program).bereave("holder", "heir");
}

#[test]
fn c_calls_and_answers() {
    let installed = Installed::new();
    let program = installed.compile("tests/channel/services.c");
    run_each_alone(&program, &["batches", "endings"]);
    call_the_mirror(&Site::new(&program));
    kill_during_a_call(&Site::new(&program), "stuck_server", "bereaved_client");
    kill_during_a_call(&Site::new(&program), "stuck_client", "bereaved_server");
}

#[test]
fn c_is_refused_what_is_wrong() {
    let installed = Installed::new();
    let program = installed.compile("tests/channel/refusals.c");
    run_each_alone(&program, &["nulls", "settings", "types", "wrong_ends", "sources"]);
}

#[test]
fn c_waits_for_many_directly_and_through_epoll() {
    let installed = Installed::new();
    let program = installed.compile("tests/channel/waiting.c");
    run_each_alone(&program, &["kinds", "many"]);
    for role in ["sleeper", "poller"] {
        let site = Site::new(&program);
        let mut waiter = site.start(role);
        let publisher = Channel::named(site.path()).publisher::<u64>().unwrap();
        for number in 0..3 {
            waiter.await_sleep();
            publisher.send(&number).wait_by(PATIENCE).unwrap();
            waiter.expect_line("got it");
        }
        waiter.expect_exit(0);
    }
}

#[test]
#[ignore = "needs c++"]
fn cpp_owns_typed_ends_and_samples() {
    let installed = Installed::new();
    let program = installed.compile("tests/channel/typed.cpp");
    run_each_alone(&program, &["topics", "unwinding", "services", "waiting"]);
    kill_during_a_call(&Site::new(&program), "stuck_server", "bereaved_client");
    call_the_mirror(&Site::new(&program));
    hear_the_greeter(&Site::new(&program));
}

fn use_a_gpu_from_c(prefix: &str) {
    let (installed, role) = (Installed::new(), |role: &str| format!("{prefix}{role}"));
    let program = installed.compile("tests/channel/gpu.c");
    run_each_alone(&program, &["refusals", &role("buffers")]);
    let site = Site::new(&program);
    Process::expect_success(["client", "server"].map(|end| site.spawn(&role(end))));
}

fn use_a_gpu_from_cpp(prefix: &str) {
    let installed = Installed::new();
    run_each_alone(&installed.compile("tests/channel/gpu.cpp"), &["several", &format!("{prefix}frames")]);
}

#[test]
fn c_uses_a_simulated_gpu() {
    use_a_gpu_from_c("");
}

#[test]
#[ignore = "needs c++"]
fn cpp_uses_a_simulated_gpu() {
    use_a_gpu_from_cpp("");
}

#[test]
#[ignore = "needs a GPU"]
fn c_uses_cuda() {
    common::gpus::cuda(1);
    use_a_gpu_from_c("cuda_");
}

#[test]
#[ignore = "needs a GPU and c++"]
fn cpp_uses_cuda() {
    common::gpus::cuda(1);
    use_a_gpu_from_cpp("cuda_");
}
