//! The kill test's work: numbered, checked messages of every kind, and collectives.

use std::sync::Arc;
use std::sync::atomic::{AtomicU32, Ordering::SeqCst};

use pshm::{ActiveMessage, Builder, Endpoint, Error, MAX_PAYLOAD, Result};

use crate::common::{check, fill, payload};
use crate::{PING, PONG, draw};

#[derive(Debug, Clone, Copy, Hash)]
enum Kind {
    Plain,
    Request,
    Reply,
}

/// Names a message. Its length and bytes follow, so one that is torn or out of place fails its check.
#[derive(Debug, Clone, Copy, Hash)]
struct Key {
    seed: usize,
    kind: Kind,
    pair: (usize, usize),
    number: u32,
}

impl Key {
    /// Never 0, which ends a sender's plain messages.
    fn len(self) -> usize {
        if matches!(self.kind, Kind::Plain) && draw((self, "long"), 16) == 0 {
            return MAX_PAYLOAD + 1 + draw(self, 10 * MAX_PAYLOAD);
        }
        let longest = [56, 56, 2000, MAX_PAYLOAD][draw((self, "class"), 4)];
        (1 + draw(self, longest * 5 / 4)).min(longest)
    }

    fn payload(self) -> Vec<u8> {
        payload(self, self.len())
    }
}

pub struct Traffic {
    seed: usize,
    rank: usize,
    victim: usize,
    /// By peer and kind.
    sent: Vec<[AtomicU32; 3]>,
    received: Vec<[AtomicU32; 3]>,
}

impl Traffic {
    pub fn new(seed: usize, rank: usize, size: usize, victim: usize) -> Arc<Self> {
        let counts = || (0..size).map(|_| Default::default()).collect();
        Arc::new(Self { seed, rank, victim, sent: counts(), received: counts() })
    }

    pub fn builder(self: &Arc<Self>) -> Builder {
        let (requests, replies) = (self.clone(), self.clone());
        Endpoint::builder()
            .direct_threshold(6 * MAX_PAYLOAD)
            .on_request(PING, move |request| {
                requests.accept_active(Kind::Request, &request);
                let key = requests.next(Kind::Reply, request.source());
                request.reply(PONG).args(&[key.number]).payload(&key.payload()).send()
            })
            .on_reply(PONG, move |reply| replies.accept_active(Kind::Reply, &reply))
    }

    /// Returns once the victim has died, and the survivors have gone on for a while without it.
    pub fn run(&self, endpoint: &Endpoint) {
        std::thread::scope(|scope| {
            scope.spawn(|| self.receive(endpoint));
            let error = (0..).find_map(|round| {
                self.send_round(endpoint, round);
                self.collective(endpoint, round).err()
            });
            assert_eq!(error, Some(Error::Died { rank: self.victim }));
            (0..5).for_each(|round| self.send_round(endpoint, round));
            self.peers().filter(|&to| to != self.victim).for_each(|to| endpoint.send(to, &[]).unwrap());
        });
    }

    fn peers(&self) -> impl Iterator<Item = usize> {
        (0..self.sent.len()).filter(|&rank| rank != self.rank)
    }

    fn next(&self, kind: Kind, to: usize) -> Key {
        let number = self.sent[to][kind as usize].fetch_add(1, SeqCst);
        Key { seed: self.seed, kind, pair: (self.rank, to), number }
    }

    fn accept(&self, kind: Kind, from: usize, bytes: &[u8]) -> u32 {
        let number = self.received[from][kind as usize].fetch_add(1, SeqCst);
        let key = Key { seed: self.seed, kind, pair: (from, self.rank), number };
        check(key, key.len(), bytes);
        number
    }

    fn accept_active(&self, kind: Kind, message: &ActiveMessage<'_>) {
        assert_eq!(message.args(), [self.accept(kind, message.source(), message.payload())]);
    }

    fn receive(&self, endpoint: &Endpoint) {
        let mut senders = Vec::from_iter(self.peers());
        while !senders.is_empty() {
            match endpoint.recv_from(&senders) {
                Ok(end) if end.is_empty() => senders.retain(|&rank| rank != end.source()),
                Ok(message) => _ = self.accept(Kind::Plain, message.source(), &message),
                Err(error) => {
                    assert_eq!(error, Error::Died { rank: self.victim });
                    assert!(senders.contains(&self.victim), "a death ended a wait for others");
                    senders.retain(|&rank| rank != self.victim);
                }
            }
        }
    }

    fn send_round(&self, endpoint: &Endpoint, round: usize) {
        for to in self.peers() {
            let count = 1 + draw((self.seed, round, self.rank, to), 12);
            if let Err(error) = self.send_burst(endpoint, to, count) {
                assert_eq!((to, error), (self.victim, Error::Died { rank: self.victim }));
            }
        }
    }

    fn send_burst(&self, endpoint: &Endpoint, to: usize, count: usize) -> Result<()> {
        for _ in 0..count {
            endpoint.send(to, &self.next(Kind::Plain, to).payload())?;
            let key = self.next(Kind::Plain, to);
            if key.len() > MAX_PAYLOAD {
                let mut buffer = endpoint.create_buffer(key.len())?;
                fill(key, &mut buffer);
                endpoint.send_buffer(to, buffer)?;
            } else {
                let mut buffer = endpoint.reserve(to, key.len())?;
                fill(key, &mut buffer);
                buffer.commit();
            }
            let key = self.next(Kind::Request, to);
            endpoint.request(to, PING).args(&[key.number]).payload(&key.payload()).send()?;
        }
        let asked = self.sent[to][Kind::Request as usize].load(SeqCst);
        endpoint.wait_on(to, || self.received[to][Kind::Reply as usize].load(SeqCst) == asked)
    }

    fn collective(&self, endpoint: &Endpoint, round: usize) -> Result<()> {
        let choose = |what: &str, limit| draw((self.seed, round, what), limit);
        let len = [8, 96, 5000, 100_000, 1_200_000][choose("length", 5)];
        let mut mine = payload((round, self.rank), len);
        match choose("call", 3) {
            0 => endpoint.barrier()?,
            1 => {
                let root = choose("root", endpoint.size());
                endpoint.broadcast(root, &mut mine)?;
                check((round, root), len, &mine);
            }
            _ => {
                let mut all = vec![0; len * endpoint.size()];
                endpoint.exchange_into(&mine, &mut all)?;
                all.chunks(len).enumerate().for_each(|(rank, part)| check((round, rank), len, part));
            }
        }
        Ok(())
    }
}
