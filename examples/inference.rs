//! An inference service whose workers take calls in batches. Clients and workers come, crash and go.
//!
//! `cargo run --example inference` plays such a day. To start one process: `inference NAME client|worker`.

use std::error::Error;
use std::process::{Child, Command};
use std::time::Duration;

use nix::sys::signal::{Signal, raise};
use pshm::Channel;
use pshm::channel::Client;

const FEATURES: usize = 256;
const CLASSES: usize = 4;
const BATCH: usize = 16;
const ROUNDS: usize = 50;
const IN_FLIGHT: usize = 4;

type Scores = [f32; CLASSES];

fn model(input: &[f32]) -> Scores {
    std::array::from_fn(|class| input.iter().skip(class).step_by(CLASSES).sum())
}

fn main() -> Result<(), Box<dyn Error>> {
    let arguments = Vec::from_iter(std::env::args().skip(1));
    let [name, role] = &arguments[..] else { return play_a_day() };
    let service = Channel::named(name);
    match role.as_str() {
        "worker" | "doomed-worker" => Ok(serve(&service, role != "worker")?),
        "client" | "doomed-client" => Ok(ask(&service.client()?, role != "client")?),
        _ => Err("the roles are client and worker".into()),
    }
}

fn serve(service: &Channel, is_doomed: bool) -> pshm::Result<()> {
    let server = service.server::<[f32], Scores>()?;
    loop {
        let mut batch = server.recv_batch(BATCH).wait()?;
        if is_doomed {
            _ = raise(Signal::SIGKILL);
        }
        batch.retain(|request| !request.is_abandoned());
        // The inputs are read where their clients wrote them.
        let scores = Vec::from_iter(batch.iter().map(|input| model(input)));
        for (request, scores) in batch.into_iter().zip(scores) {
            request.send(&scores).wait()?;
            request.finish();
        }
    }
}

fn ask(client: &Client<[f32], Scores>, is_doomed: bool) -> pshm::Result<()> {
    let mut repeated = 0;
    for round in 0..ROUNDS {
        let inputs: [_; IN_FLIGHT] = std::array::from_fn(|call| [(round * IN_FLIGHT + call) as f32; FEATURES]);
        let calls = inputs.iter().map(|input| client.send(input).wait()).collect::<pshm::Result<Vec<_>>>()?;
        if is_doomed {
            _ = raise(Signal::SIGKILL);
        }
        for (mut call, input) in calls.into_iter().zip(&inputs) {
            let mut answer = call.recv().wait();
            while let Err(pshm::Error::Unanswered { .. }) = answer {
                repeated += 1;
                answer = client.call(input).wait_by(Duration::from_secs(60));
            }
            assert_eq!(*answer?, model(input));
        }
    }
    println!("a client got {} right answers, and repeated {repeated} calls", ROUNDS * IN_FLIGHT);
    Ok(())
}

fn play_a_day() -> Result<(), Box<dyn Error>> {
    let (program, name) = (std::env::current_exe()?, format!("inference-{}", std::process::id()));
    let start = |role: &str| Command::new(&program).args([&name, role]).spawn();
    // The first clients call before there is any worker, and the first worker dies with a batch.
    let early = [start("client")?, start("client")?];
    start("doomed-worker")?.wait()?;
    let workers = [start("worker")?, start("worker")?];
    start("doomed-client")?.wait()?;
    let has_succeeded = |mut client: Child| client.wait().is_ok_and(|status| status.success());
    let served = early.into_iter().chain([start("client")?]).map(has_succeeded).filter(|&served| served).count();
    for mut worker in workers {
        worker.kill()?;
        worker.wait()?;
    }
    if served == 3 { Ok(()) } else { Err("a client failed".into()) }
}
