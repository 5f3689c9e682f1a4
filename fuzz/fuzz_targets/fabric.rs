//! The libfabric provider's engine, which gets any active messages between its own sends and receives, and an address
//! vector that gets any addresses. Nothing may panic, or write outside a buffer.
#![no_main]
#![allow(dead_code, reason = "libfabric's entry point is left out")]

#[path = "../../fabric/src"]
mod provider {
    pub mod abi;
    pub mod addresses;
    pub mod counter;
    pub mod domain;
    pub mod endpoint;
    pub mod engine;
    pub mod info;
    pub mod job;
    pub mod object;
    pub mod opening;
    pub mod queue;
    pub mod transfers;
}

use std::ptr::{null, null_mut};

use arbitrary::Arbitrary;
use provider::abi::*;
use provider::engine::{Buffers, Call, Peer, Port};
use provider::object::Object;
use provider::*;
use pshm::Deadline;
use pshm_fuzz::all_steps;

#[derive(Debug, Arbitrary)]
struct Input {
    #[arbitrary(with = all_steps)]
    steps: Vec<Step>,
}

#[derive(Debug, Arbitrary)]
enum Step {
    /// Small arguments name the ports and messages that exist.
    Wire {
        handler: u8,
        args: [Result<u8, u32>; 10],
        count: Option<u8>,
        len: Len,
    },
    Send {
        is_tagged: bool,
        port: bool,
        address: u8,
        tag: u8,
        data: Option<u64>,
        awaits: u8,
        len: Len,
    },
    Receive {
        is_tagged: bool,
        port: bool,
        tag: u8,
        ignore: u8,
        flags: u8,
        len: Len,
    },
    Cancel {
        port: bool,
        context: u8,
    },
    /// The bits in which it differs from the job's first address.
    InsertAddress([Option<u64>; 3]),
    RemoveAddress(u8),
    Close(bool),
}

/// Short lengths are as likely as long ones.
#[derive(Debug, Arbitrary)]
struct Len(u16, u8);

impl Len {
    fn bytes(&self) -> Vec<u8> {
        vec![0; (2 * usize::from(self.0)) >> (self.1 % 18)]
    }
}

libfuzzer_sys::fuzz_target!(|input: Input| {
    let (mut fabric, mut domain, mut vector) = (null_mut(), null_mut(), null_mut());
    // SAFETY: these are libfabric's calls, in its order. Each buffer outlives the engine, which goes with the domain.
    unsafe {
        assert_eq!(opening::open_fabric(null(), &mut fabric, 0), 0);
        assert_eq!(((*fabric).ops.domain)(fabric, null(), &mut domain, 0), 0);
        assert_eq!(addresses::open(domain, &mut std::mem::zeroed(), &mut vector, 0), 0);
        let _buffers = run(&input.steps, &domain::Domain::at(domain).job, vector);
        [vector.cast::<fid>(), domain.cast(), fabric.cast()].into_iter().for_each(|it| _ = ((*it).ops.close)(it));
    }
});

/// # Safety
/// `vector` is the job's only address vector, and is open. The result is kept for as long as the job.
unsafe fn run(steps: &[Step], job: &job::Job, vector: *mut fid_av) -> Vec<Vec<u8>> {
    let (mut buffers, mut is_open) = (Vec::new(), [true; 2]);
    job.with(|engine, _| {
        engine.reports.queues.insert(Default::default());
        for _ in 0..2 {
            let mut port = Port::new(FI_MSG | FI_TAGGED | FI_SEND | FI_RECV, [0; 2]);
            port.is_enabled = true;
            let port = engine.open(port).unwrap();
            engine.tables[0].insert(Peer { rank: 0, port });
        }
    });
    for (number, step) in steps.iter().enumerate() {
        let mut buffer = |len: &Len| {
            buffers.push(len.bytes());
            let bytes = buffers.last_mut().unwrap();
            // SAFETY: the caller keeps the bytes.
            unsafe { Buffers::one(bytes.as_mut_ptr().cast(), bytes.len()) }.unwrap()
        };
        let call = |is_tagged: bool, tag: u8, flags| {
            let (kind, tag) = if is_tagged { (FI_TAGGED, u64::from(tag % 4)) } else { (FI_MSG, 0) };
            Call { kind, address: 0, tag, ignore: 0, data: None, context: 1 + number % 4, flags: Some(flags) }
        };
        match *step {
            Step::Wire { handler, args, count, ref len } => {
                let args = args.map(|arg| arg.map_or_else(|any| any, |small| (small % 4).into()));
                let args = &args[..count.map_or(10, |count| usize::from(count % 10))];
                _ = job
                    .endpoint
                    .request(0, (handler % 16).into())
                    .args(args)
                    .payload(&len.bytes())
                    .send_by(Deadline::NOW);
            }
            Step::Send { is_tagged, port, address, tag, data, awaits, ref len } if is_open[usize::from(port)] => {
                let flags = [0, FI_DELIVERY_COMPLETE, FI_MATCH_COMPLETE][usize::from(awaits % 3)];
                let call = Call { address: (address % 4).into(), data, ..call(is_tagged, tag, flags) };
                _ = job.with(|engine, endpoint| engine.send(endpoint, port.into(), buffer(len), call, false));
            }
            Step::Receive { is_tagged, port, tag, ignore, flags, ref len } if is_open[usize::from(port)] => {
                let all = [FI_PEEK, FI_CLAIM, FI_DISCARD, FI_MULTI_RECV].into_iter().enumerate();
                let flags = all.filter(|(bit, _)| flags >> bit & 1 != 0).map(|(_, flag)| flag).sum();
                let call = Call { ignore: ignore.into(), ..call(is_tagged, tag, flags) };
                _ = job.with(|engine, endpoint| engine.receive(endpoint, port.into(), buffer(len), call));
            }
            Step::Cancel { port, context } if is_open[usize::from(port)] => {
                _ = job.with(|engine, endpoint| engine.cancel(endpoint, port.into(), usize::from(context % 5)));
            }
            Step::Close(port) if std::mem::take(&mut is_open[usize::from(port)]) => {
                job.with(|engine, endpoint| engine.close(endpoint, port.into()));
            }
            Step::InsertAddress(flips) => {
                let own = addresses::address_of(job, Peer { rank: 0, port: 0 });
                let address = [0, 1, 2].map(|word| own[word] ^ flips[word].unwrap_or(0));
                let (mut text, mut room) = ([0; 40], 40);
                // SAFETY: the vector is open, and the pointers are to locals of the right sizes.
                let inserted = unsafe {
                    ((*vector).ops.straddr)(vector, address.as_ptr().cast(), text.as_mut_ptr(), &mut room);
                    ((*vector).ops.insert)(vector, address.as_ptr().cast(), 1, null_mut(), 0, null_mut())
                };
                assert_eq!(inserted == 1, address[..2] == own[..2] && address[2] <= u16::MAX.into());
            }
            Step::RemoveAddress(index) => _ = job.with(|engine, _| engine.tables[0].remove((index % 4).into())),
            _ => {}
        }
        _ = job.progress_then(|_| ());
    }
    buffers
}
