//! Two ranks that make and shrink teams, and start tagged messages of any length, collectives and handovers of shared
//! buffers, while their segment is overwritten. Any call may fail; none may panic, fault or hang.
#![no_main]

use std::hint::black_box;
use std::time::Duration;

use arbitrary::Arbitrary;
use pshm::{AnyOperation, Deadline, Endpoint, Operation, Operator, Peers, Result, Tags, Team};
use pshm_fuzz::{Damage, all_steps, builder, open_segment, shape};

const LONGEST: usize = 256 << 10;
/// Making a team cannot be tried, but this is over as soon.
const BRIEFLY: Duration = Duration::from_nanos(1);

#[derive(Debug, Arbitrary)]
struct Input {
    reads_directly: bool,
    #[arbitrary(with = all_steps)]
    steps: Vec<Step>,
}

#[derive(Debug, Arbitrary)]
enum Step {
    Damage(Damage),
    /// Both ranks make the calls, unless one is named.
    Call {
        only: Option<bool>,
        team: u8,
        calls: [Call; 3],
    },
}

#[derive(Debug, Arbitrary)]
enum Call {
    TeamOf {
        tag: bool,
    },
    Split {
        colour: Option<bool>,
    },
    Shrink(u8),
    Revoke,
    DropTeam,
    Send {
        tag: u8,
        len: Len,
    },
    Receive {
        tag: Option<u8>,
        into: Option<Len>,
    },
    /// A send and a receive that are chosen apart seldom meet.
    SendAndReceive(Len),
    Probe,
    SendBuffer(Len),
    ReceivePlain,
    Barrier,
    Broadcast(Len),
    Gather(Len),
    AllToAll(Len),
    AllReduce(Len),
    Poll,
    DropOperation {
        cancel: bool,
    },
}

/// In a slot, in one message, or in a transfer.
#[derive(Debug, Arbitrary)]
enum Len {
    Short(u8),
    Medium(u16),
    Long(u16),
}

impl Len {
    fn bytes(&self) -> Vec<u8> {
        match *self {
            Self::Short(len) => vec![1; len.into()],
            Self::Medium(len) => vec![1; len.into()],
            Self::Long(len) => vec![1; LONGEST - 3 * usize::from(len)],
        }
    }
}

struct Rank<'a> {
    endpoint: &'a Endpoint,
    operations: Vec<Box<dyn AsRef<AnyOperation<'a>> + 'a>>,
    teams: Vec<Team<'a>>,
}

libfuzzer_sys::fuzz_target!(|input: Input| {
    let (shape, threshold) = (shape(2, 28), if input.reads_directly { 0 } else { usize::MAX });
    let join = |rank| builder(shape, rank).receive_limit(LONGEST).direct_threshold(threshold).join().unwrap();
    let mut endpoints = std::thread::scope(|scope| {
        let second = scope.spawn(|| join(1));
        vec![join(0), second.join().unwrap()]
    });
    let segment = open_segment(shape);

    // The steps are repeated after a rank has left, so that the other meets its departure.
    while !endpoints.is_empty() {
        let mut ranks = Vec::from_iter(endpoints.iter().map(Rank::new));
        for step in &input.steps {
            match *step {
                Step::Damage(ref damage) => damage.apply(&segment),
                Step::Call { only, team, ref calls } => {
                    let is_meant = |rank: &&mut Rank| only.is_none_or(|only| usize::from(only) == rank.endpoint.rank());
                    for call in calls {
                        ranks.iter_mut().filter(is_meant).for_each(|rank| _ = rank.make(team.into(), call));
                    }
                }
            }
        }
        drop(ranks);
        endpoints.pop();
    }
});

impl<'a> Rank<'a> {
    fn new(endpoint: &'a Endpoint) -> Self {
        Self { endpoint, operations: Vec::new(), teams: vec![endpoint.world()] }
    }

    fn make(&mut self, index: usize, call: &Call) -> Result<()> {
        fn boxed<'a, T: 'a>(operation: Operation<'a, T>) -> Option<Box<dyn AsRef<AnyOperation<'a>> + 'a>> {
            Some(Box::new(operation))
        }
        let (endpoint, index) = (self.endpoint, index % self.teams.len());
        let team = &self.teams[index];
        let (peer, room) = ((team.rank() + 1) % team.size(), |len: &Len| len.bytes().repeat(team.size()));
        let started = match call {
            Call::Send { tag, len } => boxed(team.start_send(peer, (tag % 4).into(), len.bytes())),
            Call::Receive { tag, into } => {
                let tags = tag.map_or(Tags::ANY, |tag| Tags::masked((tag % 4).into(), (tag / 4 % 4).into()));
                match into {
                    Some(len) => boxed(team.start_recv_into(peer, tags, len.bytes())),
                    None => boxed(team.start_recv(Peers::All, tags)),
                }
            }
            Call::SendAndReceive(len) => {
                self.operations.extend(boxed(team.start_send(peer, 0, len.bytes())));
                boxed(team.start_recv(peer, Tags::ANY))
            }
            Call::Barrier => boxed(team.start_barrier()),
            Call::Broadcast(len) => boxed(team.start_broadcast(0, len.bytes())),
            Call::Gather(len) => boxed(team.start_gather(0, len.bytes(), room(len), None)),
            Call::AllToAll(len) => boxed(team.start_all_to_all(room(len), room(len), None)),
            Call::AllReduce(len) => boxed(team.start_all_reduce(len.bytes(), Operator::Sum)),
            _ => None,
        };
        self.operations.extend(started);
        match *call {
            Call::TeamOf { tag } => self.teams.push(endpoint.team_of_by(&[0, 1], tag.into(), BRIEFLY)?),
            Call::Split { colour } => self.teams.extend(team.split_by(colour.map(u32::from), 0, BRIEFLY)?),
            Call::Shrink(value) => self.teams.push(team.shrink_by(value.into(), BRIEFLY)?.0),
            Call::Revoke => team.revoke()?,
            Call::DropTeam if index != 0 => drop(self.teams.remove(index)),
            Call::Probe => _ = team.probe_by(peer, Tags::ANY, Deadline::NOW)?,
            Call::SendBuffer(ref len) => endpoint.send_buffer_by(
                1 - endpoint.rank(),
                endpoint.create_buffer(len.bytes().len())?,
                Deadline::NOW,
            )?,
            Call::ReceivePlain => {
                let message = endpoint.recv_by(Deadline::NOW)?;
                black_box((message.first().copied(), message.last().copied(), message.into_buffer().is_ok()));
            }
            Call::Poll => self.operations.retain(|operation| (**operation).as_ref().test() == Ok(false)),
            Call::DropOperation { cancel } => _ = self.operations.pop().map(|it| cancel && (*it).as_ref().cancel()),
            _ => {}
        }
        endpoint.poll().map(drop)
    }
}
