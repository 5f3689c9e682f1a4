//! Jobs, teams, channels, stores and the simulated GPU, all at once, while their members are stopped, killed and
//! replaced. `SOAK_KILLS` says how many kills. `SOAK_SEED` fixes everybody's choices, but not the scheduling.

#[path = "../common/mod.rs"]
mod common;
#[path = "../common/counting.rs"]
mod counting;
#[path = "../teams/model.rs"]
mod model;

mod ledger;
#[path = "../common/mapped.rs"]
mod mapped;
mod member;
mod resources;
mod stamp;
mod supervisor;

mod messages;
mod service;
mod store;
mod teams;
mod tokens;
mod topics;
mod work_queue;

use std::io::{Write, stderr};
use std::sync::atomic::Ordering::SeqCst;
use std::thread;
use std::time::{Duration, Instant};

use common::Job;
use common::kills::variable;
use ledger::CHECKS;
use member::{Dice, Member};
use supervisor::{Outcome, Soak};

/// Each group has this many members. The first is its witness, which is never killed.
const MEMBERS: usize = 4;
const WITNESS: usize = 0;

struct Group {
    name: &'static str,
    /// How many of each member's threads report their steps.
    threads: usize,
    work: fn(&Member),
}

const GROUPS: [Group; 9] = [
    Group { name: "messages", threads: 2, work: messages::work },
    Group { name: "teams", threads: 1, work: teams::work },
    Group { name: "topic", threads: 2, work: topics::lossless },
    Group { name: "dropping topic", threads: 2, work: topics::dropping },
    Group { name: "work queue", threads: 2, work: work_queue::work },
    Group { name: "service", threads: 2, work: service::work },
    Group { name: "store", threads: 2, work: store::work },
    Group { name: "GPU tokens", threads: 2, work: tokens::work },
    Group { name: "GPU topic", threads: 2, work: topics::on_gpu },
];

#[test]
fn everything_outlives_random_kills() {
    let (kills, seed) = (variable("SOAK_KILLS").unwrap_or(300), variable("SOAK_SEED").unwrap_or(0));
    // The supervisors notice a hang long before this.
    let job = Job::new(MEMBERS).time_limit(Duration::from_secs(600 + kills as u64));
    let program = job.program(|| (GROUPS[variable::<usize>("SOAK_GROUP").unwrap()].work)(&Member::new()));
    tell(&format!("soak: SOAK_KILLS={kills} SOAK_SEED={seed}"));

    let (soak, start) = (&Soak::new(program, kills, seed), Instant::now());
    let outcomes = thread::scope(|scope| {
        for neighbour in 0..2 {
            scope.spawn(move || be_a_busy_neighbour(soak, Dice::new((seed, neighbour))));
        }
        // A member learns which test to run from the name of the thread that starts it.
        let builder = || thread::Builder::new().name(thread::current().name().unwrap().to_owned());
        let supervise = |group| builder().spawn_scoped(scope, move || soak.supervise(group)).unwrap();
        let supervisors: [_; GROUPS.len()] = std::array::from_fn(supervise);
        supervisors.map(|supervisor| supervisor.join())
    });
    let outcomes = outcomes.map(|outcome| outcome.unwrap_or_else(|_| panic!("the soak failed with SOAK_SEED={seed}")));

    tell(&summary(&outcomes, start.elapsed()));
    let growth = GROUPS.iter().zip(&outcomes).flat_map(|(group, outcome)| outcome.history.growth(group.name));
    assert_eq!(Vec::from_iter(growth), [""; 0]);
}

/// Takes whole time slices now and then, as a program does that knows nothing of the others.
fn be_a_busy_neighbour(soak: &Soak, mut dice: Dice) {
    while !soak.is_over() {
        let end = Instant::now() + dice.micros(40_000);
        while Instant::now() < end {}
        thread::sleep(dice.micros(200_000));
    }
}

fn summary(outcomes: &[Outcome], time: Duration) -> String {
    let sum = |count: &dyn Fn(&Outcome) -> usize| outcomes.iter().map(count).sum::<usize>();
    let mut text = format!(
        "{} kills ({} by a timer, {} of newcomers), {} stops and {} forks in {time:.0?}\n\nchecked:\n",
        sum(&|outcome| outcome.kills),
        sum(&|outcome| outcome.ledger.timers.load(SeqCst)),
        sum(&|outcome| outcome.newcomers_killed),
        sum(&|outcome| outcome.stops),
        sum(&|outcome| outcome.ledger.forks.load(SeqCst)),
    );
    for (check, name) in CHECKS.iter().enumerate() {
        text += &format!("{:>12} {name}\n", sum(&|outcome| outcome.ledger.checked[check].load(SeqCst)));
    }
    text += &format!("\nthe witnesses, early and late:\n{:14} {:>6}{}\n", "", "kills", resources::heading());
    for (group, outcome) in GROUPS.iter().zip(outcomes) {
        text += &format!("{:14} {:>6}{}\n", group.name, outcome.kills, outcome.history.row());
    }
    text
}

/// Unlike `eprintln!`, this is not captured.
fn tell(text: &str) {
    _ = writeln!(stderr(), "{text}");
}
