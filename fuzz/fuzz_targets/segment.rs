//! A live job whose segment is overwritten between calls. Any call may fail; none may panic, hang
//! or hand out more than a payload.
#![no_main]

use std::hint::black_box;

use arbitrary::Arbitrary;
use pshm::fuzzing::Shape;
use pshm::{ActiveMessage, Deadline, Endpoint, MAX_ARGS, MAX_PAYLOAD, Message, Peers, Result};
use pshm_fuzz::{Damage, all_steps, builder, deadline, open_segment, shape};

const HANDLER: u16 = 0;
static BYTES: [u8; MAX_PAYLOAD] = [0xff; MAX_PAYLOAD];

#[derive(Debug, Arbitrary)]
struct Input {
    has_two_ranks: bool,
    has_deep_queues: bool,
    #[arbitrary(with = all_steps)]
    steps: Vec<Step>,
}

#[derive(Debug, Arbitrary)]
enum Step {
    Damage(Damage),
    Call { rank: u8, peer: u8, patience: u8, call: Call },
    DropMessage(u8),
}

#[derive(Debug, Arbitrary)]
enum Call {
    Send(Len),
    Reserve { len: Len, commit: bool },
    Request { args: u8, len: Len, reply_len: Len, window_offset: Option<u8> },
    Receive { from_any: bool, hold: bool },
    Poll,
    Wait,
    CreateWindow(Len),
    UseWindow { offset: u16, len: Len },
    Barrier,
    Notify(Option<u32>),
    Broadcast(Len),
    Exchange(Len),
}

/// Short lengths are as likely as long ones.
#[derive(Debug, Arbitrary)]
struct Len(u16, u8);

impl Len {
    fn bytes(&self) -> &'static [u8] {
        &BYTES[..(usize::from(self.0) + 1) >> (self.1 % 18)]
    }
}

libfuzzer_sys::fuzz_target!(|input: Input| {
    let shape = shape(1 + usize::from(input.has_two_ranks), if input.has_deep_queues { 28 } else { 4 });
    let mut endpoints: Vec<_> = std::thread::scope(|scope| {
        let second = input.has_two_ranks.then(|| scope.spawn(|| join(shape, 1)));
        [join(shape, 0)].into_iter().chain(second.map(|thread| thread.join().unwrap())).collect()
    });
    let segment = open_segment(shape);

    // The steps are repeated after a rank has left, so that the other meets its departure.
    while !endpoints.is_empty() {
        let mut held = Vec::new();
        for step in &input.steps {
            match step {
                Step::Damage(damage) => damage.apply(&segment),
                Step::Call { rank, peer, patience, call } => {
                    let endpoint = &endpoints[usize::from(*rank) % endpoints.len()];
                    _ = call.make(endpoint, usize::from(*peer) % shape.ranks, deadline(*patience), &mut held);
                }
                Step::DropMessage(_) if held.is_empty() => {}
                Step::DropMessage(index) => read(&held.swap_remove(usize::from(*index) % held.len())),
            }
        }
        drop(held);
        endpoints.pop();
    }
});

fn join(shape: Shape, rank: usize) -> Endpoint {
    let builder = builder(shape, rank).on_reply(HANDLER, inspect).on_request(HANDLER, |request| {
        inspect(*request)?;
        let len = request.args().first().map_or(0, |&len| MAX_PAYLOAD.min(len as usize));
        request.reply(HANDLER).payload(&BYTES[..len]).send()
    });
    builder.handlers().on_departure(|_, _| ()).unwrap();
    builder.join().unwrap()
}

fn read(payload: &[u8]) {
    assert!(payload.len() <= MAX_PAYLOAD, "a payload of {} bytes", payload.len());
    black_box(payload.to_vec());
}

fn inspect(message: ActiveMessage<'_>) -> Result<()> {
    assert!(black_box(message.args().to_vec()).len() <= MAX_ARGS, "{} arguments", message.args().len());
    read(message.payload());
    let Some(range) = message.landed() else { return Ok(()) };
    let endpoint = message.endpoint();
    endpoint.window(endpoint.rank())?.get(range.start, &mut vec![0; range.len().min(MAX_PAYLOAD)])
}

impl Call {
    fn make<'a>(&self, endpoint: &'a Endpoint, peer: usize, by: Deadline, held: &mut Vec<Message<'a>>) -> Result<()> {
        match self {
            Self::Send(len) => endpoint.send_by(peer, len.bytes(), by),
            Self::Reserve { len, commit } => endpoint.reserve_by(peer, len.bytes().len(), by).map(|mut buffer| {
                buffer.copy_from_slice(len.bytes());
                commit.then(|| buffer.commit());
            }),
            Self::Request { args, len, reply_len, window_offset } => {
                let args = &[reply_len.bytes().len() as u32; MAX_ARGS][..usize::from(*args) % (MAX_ARGS + 1)];
                let request = endpoint.request(peer, HANDLER).args(args);
                match *window_offset {
                    Some(offset) => request.long(offset.into(), len.bytes()).send_by(by),
                    None => request.payload(len.bytes()).send_by(by),
                }
            }
            Self::Receive { from_any, hold } => {
                let message = endpoint.recv_from_by(if *from_any { Peers::All } else { peer.into() }, by)?;
                read(&message);
                held.extend(hold.then_some(message));
                Ok(())
            }
            Self::Poll => endpoint.poll().and(endpoint.status(peer)).map(drop),
            Self::Wait => endpoint.wait_on_by(peer, by, || false),
            Self::CreateWindow(len) => endpoint.create_window(len.bytes().len()).map(drop),
            Self::UseWindow { offset, len } => {
                let window = endpoint.window(peer)?;
                window.get(window.len().saturating_sub(1), &mut [0])?;
                window.put((*offset).into(), len.bytes())
            }
            Self::Barrier => endpoint.barrier_by(by),
            Self::Notify(id) => endpoint.barrier_notify(*id),
            Self::Broadcast(len) => endpoint.broadcast_by(peer, &mut len.bytes().to_vec(), by),
            Self::Exchange(len) => endpoint.exchange_into_by(len.bytes(), &mut len.bytes().repeat(endpoint.size()), by),
        }
    }
}
