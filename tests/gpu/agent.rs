//! A task in a process of its own, which takes each step when the test tells it to.

use pshm::gpu::{Engine, Priority};

use crate::common::{Process, Program, hear, say};
use crate::{Site, open, program};

const ASKING: &str = "asking";

pub fn agents() -> Program {
    program(|| {
        let (_store, partition) = open();
        let mut task = partition.task(&hear());
        task.set_priority(Priority::Level(hear().parse().unwrap()));
        loop {
            say(ASKING);
            let mut token = task.acquire().unwrap();
            say(format_args!("token {}{}", token.index(), if token.last_holder_died() { " of the dead" } else { "" }));
            loop {
                let order = hear();
                if order == "release" {
                    break;
                }
                say(ASKING);
                let guard = match order.as_str() {
                    "execute" => token.lock(Engine::Execute),
                    "in" => token.lock(Engine::CopyIn),
                    "out" => token.lock(Engine::CopyOut),
                    from => token.lock_migration(from.strip_prefix("from ").unwrap().parse().unwrap()),
                };
                let guard = guard.unwrap();
                say("locked");
                hear();
                drop(guard);
                say("unlocked");
            }
            drop(token);
            say("released");
            hear();
        }
    })
}

pub struct Agent(pub Process);

impl Agent {
    /// Returns once it has a token or waits for one.
    pub fn arrive(site: &Site, program: &Program, label: &str, level: i32) -> Self {
        let mut agent = Self(site.launch(program, 0).spawn());
        agent.0.tell(label);
        agent.ask(level);
        agent
    }

    /// An agent that is granted this token at once.
    #[track_caller]
    pub fn holding(site: &Site, program: &Program, token: usize, level: i32) -> Self {
        let mut agent = Self::arrive(site, program, "", level);
        agent.expect_token(token);
        agent
    }

    /// Returns once it has what it asked for, or waits for it.
    #[track_caller]
    pub fn ask(&mut self, what: impl std::fmt::Display) {
        self.0.tell(what);
        self.0.expect_line(ASKING);
        self.0.await_sleep();
    }

    #[track_caller]
    pub fn expect_token(&mut self, index: usize) {
        self.0.expect_line(&format!("token {index}"));
    }

    #[track_caller]
    pub fn release(&mut self) {
        self.0.tell("release");
        self.0.expect_line("released");
    }

    #[track_caller]
    pub fn lock(&mut self, engine: &str) {
        self.ask(engine);
        self.0.expect_line("locked");
    }

    #[track_caller]
    pub fn unlock(&mut self) {
        self.0.tell("unlock");
        self.0.expect_line("unlocked");
    }

    /// Waits for the lock that it asked for, and gives it back.
    #[track_caller]
    pub fn take_turn(&mut self) {
        self.0.expect_line("locked");
        self.unlock();
    }
}
