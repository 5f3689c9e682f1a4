//! A channel whose shared words are overwritten between calls. Any call may fail; none may panic, fault or hang.
#![no_main]

use std::any::Any;
use std::hint::black_box;

use arbitrary::Arbitrary;
use pshm::channel::{Call, Client, Receiver, Request, Sender, Server};
use pshm::gpu::{Devices, Stream};
use pshm::{Channel, Deadline, Result};
use pshm_fuzz::{Change, all_steps, job_name, open_memory};

const MEMORY: usize = 64 << 10;
const NOW: Deadline = Deadline::NOW;

/// Offsets in version 1 of the layout, for a small capacity.
const PLACES: usize = 1280;
const SLOTS: usize = 69632;
const EXTENTS: usize = SLOTS + 8 * 4096;
const RECORDS: usize = EXTENTS + 8 * 4096;
const SECOND_POOL: usize = (8 + 128) * 4096 + MEMORY / 2;

#[derive(Debug, Arbitrary)]
struct Input {
    kind: Kind,
    #[arbitrary(with = all_steps)]
    steps: Vec<Step>,
}

#[derive(Debug, Clone, Copy, Arbitrary)]
enum Kind {
    Topic { drops: bool, has_history: bool },
    WorkQueue,
    Service,
    OnGpu { is_topic: bool },
}

#[derive(Debug, Arbitrary)]
enum Step {
    Damage { part: Part, word: u8, in_second_pool: bool, change: Change },
    Send { len: u16, shift: u8, times: u8 },
    Receive { keep: bool },
    Answer { len: u16, shift: u8, finish: bool },
    TakeAnswer { keep: bool },
    Drop(u8),
    Rejoin,
}

#[derive(Debug, Arbitrary)]
enum Part {
    /// These three are read when a member opens the channel.
    Settings,
    Types,
    GpuName,
    Counts,
    Signals,
    Floor,
    Pool,
    Place(u8),
    Slots,
    Extents,
    Record(u8),
}

enum Ends {
    OneWay(Sender<[u8]>, Receiver<[u8]>),
    Service(Client<[u8], [u8]>, Server<[u8], [u8]>),
    OnGpu(Sender<[u8]>, Receiver<[u8]>, Stream),
}

#[derive(Default)]
struct Kept {
    calls: Vec<Call<[u8]>>,
    requests: Vec<Request<[u8], [u8]>>,
    samples: Vec<Box<dyn Any>>,
}

libfuzzer_sys::fuzz_target!(|input: Input| {
    let (mut ends, mut kept) = (input.kind.open().unwrap(), Kept::default());
    let file = open_memory("pshm-channel:");
    for step in &input.steps {
        match *step {
            Step::Damage { ref part, word, in_second_pool, ref change } => {
                change.apply(&file, part.offset(word.into(), in_second_pool && matches!(input.kind, Kind::Service)));
            }
            Step::Rejoin => ends = input.kind.open().unwrap_or(ends),
            ref step => _ = kept.take_step(&ends, step),
        }
    }
});

impl Kind {
    fn open(self) -> Result<Ends> {
        let channel = Channel::named(job_name()).memory(MEMORY).capacity(8);
        Ok(match self {
            Self::Topic { drops, has_history } => {
                let topic = channel.drop_oldest(drops).history(if has_history { 8 } else { 0 });
                Ends::OneWay(topic.publisher()?, topic.subscriber()?)
            }
            Self::WorkQueue => Ends::OneWay(channel.clone().retries(1).producer()?, channel.worker()?),
            Self::Service => Ends::Service(channel.client()?, channel.server()?),
            Self::OnGpu { is_topic } => {
                let channel = channel.on_any_gpu(&Devices::simulated(1)?);
                let (sender, receiver) = match is_topic {
                    true => (channel.publisher()?, channel.subscriber()?),
                    false => (channel.producer()?, channel.worker()?),
                };
                let stream = sender.device().unwrap().stream()?;
                Ends::OnGpu(sender, receiver, stream)
            }
        })
    }
}

impl Part {
    fn offset(&self, word: usize, in_second_pool: bool) -> usize {
        let pool = usize::from(in_second_pool);
        let (start, words) = match *self {
            Self::Settings => (0, 10),
            Self::Types => (640 + 288 * pool, 6),
            Self::GpuName => (1216, 8),
            Self::Counts => (80, 5),
            Self::Signals => (128, 4),
            Self::Floor => (256, 1),
            Self::Pool => (384 + 128 * pool, 6),
            Self::Place(place) => (PLACES + 128 * usize::from(place % 4), 16),
            Self::Slots => (SLOTS, 64),
            Self::Extents => (EXTENTS + SECOND_POOL * pool, 16),
            Self::Record(index) => (RECORDS + SECOND_POOL * pool + 128 * usize::from(index % 16), 15),
        };
        start + 8 * (word % words)
    }
}

impl Kept {
    fn take_step(&mut self, ends: &Ends, step: &Step) -> Result<()> {
        let bytes = |len: u16, shift: u8| &[1; MEMORY][..usize::from(len) >> (shift % 17)];
        let read = |bytes: &[u8]| _ = black_box((bytes.first().copied(), bytes.last().copied()));
        match (step, ends) {
            (&Step::Send { len, shift, times }, _) => {
                for _ in 0..=times % 8 {
                    match ends {
                        Ends::OneWay(sender, _) => sender.send(bytes(len, shift)).wait_by(NOW)?,
                        Ends::Service(client, _) => self.calls.push(client.send(bytes(len, shift)).wait_by(NOW)?),
                        Ends::OnGpu(sender, _, stream) => {
                            let mut loan = sender.loan_gpu(bytes(len, shift).len()).wait_by(NOW)?;
                            loan.gpu(stream)?.fill(1)?;
                            sender.publish(loan).and(stream.synchronize())?;
                        }
                    }
                }
            }
            (&Step::Receive { keep }, Ends::OneWay(_, receiver)) => {
                receiver.lost()?;
                let sample = receiver.recv().wait_by(NOW).inspect(|sample| read(sample))?;
                self.samples.extend(keep.then(|| Box::new(sample) as _));
            }
            (&Step::Receive { keep }, Ends::OnGpu(_, receiver, stream)) => {
                let sample = receiver.recv().wait_by(NOW).inspect(|header| read(header))?;
                assert!(sample.gpu_len() <= MEMORY, "a sample of {} bytes", sample.gpu_len());
                sample.gpu(stream)?.read(0, &mut vec![0; sample.gpu_len()])?;
                self.samples.extend(keep.then(|| Box::new(sample) as _));
                stream.synchronize()?;
            }
            (Step::Receive { .. }, Ends::Service(_, server)) => self.requests.push(server.recv().wait_by(NOW)?),
            (&Step::Answer { len, shift, finish }, _) => {
                if let Some(request) = self.requests.last() {
                    read(request);
                    request.send(bytes(len, shift)).wait_by(NOW)?;
                }
                self.requests.pop_if(|_| finish).into_iter().for_each(Request::finish);
            }
            (&Step::TakeAnswer { keep }, _) if !self.calls.is_empty() => {
                self.calls.rotate_left(1);
                let answer = self.calls[0].recv().wait_by(NOW).inspect(|answer| read(answer))?;
                self.samples.extend(keep.then(|| Box::new(answer) as _));
            }
            (&Step::Drop(which), _) => match which % 3 {
                0 => drop(self.calls.pop()),
                1 => drop(self.requests.pop()),
                _ => drop(self.samples.pop()),
            },
            _ => {}
        }
        Ok(())
    }
}
