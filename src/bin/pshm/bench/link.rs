//! Checked messages, active or plain, behind one interface.

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use pshm::{Deadline, Endpoint, Message, Peers};

use super::error::{Error, Result};
use super::payloads::Payloads;

pub trait Link<'a>: Sized + 'a {
    /// Pass a barrier before sending.
    fn open(endpoint: &'a Endpoint, payloads: Payloads) -> Result<Self>;

    fn ledger(&self) -> &Ledger;

    /// Sends the message that is `number` among those to this rank.
    fn send(&self, to: usize, number: u64) -> pshm::Result<()>;

    /// As `send`, to a rank that may itself be waiting to send.
    fn send_while_receiving(&self, to: usize, number: u64) -> pshm::Result<()> {
        self.send(to, number)
    }

    /// Receives until `total` messages have arrived since the link was opened.
    fn receive_until(&self, total: u64) -> pshm::Result<()>;

    /// Sends a message that wants an answer.
    fn ask(&self, to: usize, number: u64) -> pshm::Result<()>;

    /// Waits for that message, and answers it.
    fn answer(&self, to: usize, number: u64) -> pshm::Result<()>;
}

/// Counts and checks what arrives. One thread at a time writes to it.
pub struct Ledger {
    payloads: Payloads,
    by_source: Box<[AtomicU64]>,
    total: AtomicU64,
    wrong_source: OnceLock<usize>,
}

impl Ledger {
    fn new(ranks: usize, payloads: Payloads) -> Self {
        let by_source = (0..ranks).map(|_| AtomicU64::new(0)).collect();
        Self { payloads, by_source, total: AtomicU64::new(0), wrong_source: OnceLock::new() }
    }

    /// Returns the message's number.
    #[inline(always)]
    fn record(&self, from: usize, payload: &[u8]) -> u64 {
        let number = count_without_locking(&self.by_source[from]);
        count_without_locking(&self.total);
        if !self.payloads.is_short_match(from, number, payload) {
            self.check(from, number, payload);
        }
        number
    }

    /// Out of line, so that a handler of short messages saves no registers.
    #[inline(never)]
    fn check(&self, from: usize, number: u64, payload: &[u8]) {
        if !self.payloads.matches(from, number, payload) {
            self.wrong_source.get_or_init(|| from);
        }
    }

    #[inline(always)]
    pub fn total(&self) -> u64 {
        self.total.load(Relaxed)
    }

    /// Fails if any message so far was not the expected one.
    pub fn audit(&self) -> Result<()> {
        self.wrong_source.get().map_or(Ok(()), |&from| Err(Error::WrongData { from }))
    }
}

#[inline(always)]
fn count_without_locking(counter: &AtomicU64) -> u64 {
    let before = counter.load(Relaxed);
    counter.store(before + 1, Relaxed);
    before
}

/// An answer to another rank is the first message of its round trip in that direction, but to oneself the second.
#[inline(always)]
fn answer_number(endpoint: &Endpoint, question: u64) -> u64 {
    question + u64::from(endpoint.size() == 1)
}

pub struct Active<'a> {
    endpoint: &'a Endpoint,
    ledger: Arc<Ledger>,
    on_message: u16,
    on_question: u16,
}

impl<'a> Link<'a> for Active<'a> {
    fn open(endpoint: &'a Endpoint, payloads: Payloads) -> Result<Self> {
        let ledger = Arc::new(Ledger::new(endpoint.size(), payloads));
        let [messages, answers, questions] = [(); 3].map(|()| ledger.clone());
        let handlers = endpoint.handlers();
        let on_message = handlers.on_request(None, move |it| _ = messages.record(it.source(), it.payload()))?;
        let on_answer = handlers.on_reply(None, move |it| _ = answers.record(it.source(), it.payload()))?;
        let on_question = handlers.on_request(None, move |request| {
            let endpoint = request.endpoint();
            let number = answer_number(endpoint, questions.record(request.source(), request.payload()));
            request.reply(on_answer).payload(questions.payloads.get(endpoint.rank(), number)).send()
        })?;
        Ok(Self { endpoint, ledger, on_message, on_question })
    }

    #[inline(always)]
    fn ledger(&self) -> &Ledger {
        &self.ledger
    }

    #[inline(always)]
    fn send(&self, to: usize, number: u64) -> pshm::Result<()> {
        self.request(to, self.on_message, number)
    }

    #[inline(always)]
    fn receive_until(&self, total: u64) -> pshm::Result<()> {
        self.endpoint.wait_until(|| self.ledger.total() >= total)
    }

    #[inline(always)]
    fn ask(&self, to: usize, number: u64) -> pshm::Result<()> {
        self.request(to, self.on_question, number)
    }

    #[inline(always)]
    fn answer(&self, _: usize, number: u64) -> pshm::Result<()> {
        self.receive_until(number + 1)
    }
}

impl Active<'_> {
    #[inline(always)]
    fn request(&self, to: usize, handler: u16, number: u64) -> pshm::Result<()> {
        self.endpoint.request(to, handler).payload(self.ledger.payloads.get(self.endpoint.rank(), number)).send()
    }
}

/// With `IN_BATCHES`, it receives through `recv_each`.
pub struct Plain<'a, const IN_BATCHES: bool> {
    endpoint: &'a Endpoint,
    ledger: Ledger,
}

impl<'a, const IN_BATCHES: bool> Link<'a> for Plain<'a, IN_BATCHES> {
    fn open(endpoint: &'a Endpoint, payloads: Payloads) -> Result<Self> {
        Ok(Self { endpoint, ledger: Ledger::new(endpoint.size(), payloads) })
    }

    #[inline(always)]
    fn ledger(&self) -> &Ledger {
        &self.ledger
    }

    #[inline(always)]
    fn send(&self, to: usize, number: u64) -> pshm::Result<()> {
        self.send_by(to, number, Deadline::NEVER)
    }

    fn send_while_receiving(&self, to: usize, number: u64) -> pshm::Result<()> {
        // No call waits for room and for a plain message at once, so the two take turns.
        const TURN: Duration = Duration::from_millis(1);
        let mut deadline = Deadline::NOW;
        while gave_up(self.send_by(to, number, deadline))? {
            while !gave_up(self.receive_by(Deadline::NOW))? {}
            deadline = TURN.into();
        }
        Ok(())
    }

    #[inline(always)]
    fn receive_until(&self, total: u64) -> pshm::Result<()> {
        while self.ledger.total() < total {
            self.receive_by(Deadline::NEVER)?;
        }
        Ok(())
    }

    #[inline(always)]
    fn ask(&self, to: usize, number: u64) -> pshm::Result<()> {
        self.send(to, number)
    }

    #[inline(always)]
    fn answer(&self, to: usize, number: u64) -> pshm::Result<()> {
        self.receive_until(number + 1)?;
        self.send(to, answer_number(self.endpoint, number))
    }
}

impl<const IN_BATCHES: bool> Plain<'_, IN_BATCHES> {
    #[inline(always)]
    fn send_by(&self, to: usize, number: u64, deadline: Deadline) -> pshm::Result<()> {
        self.endpoint.send_by(to, self.ledger.payloads.get(self.endpoint.rank(), number), deadline)
    }

    #[inline(always)]
    fn receive_by(&self, deadline: Deadline) -> pshm::Result<()> {
        if IN_BATCHES {
            let record = |message: &Message<'_>| {
                self.ledger.record(message.source(), message);
                Ok(())
            };
            return self.endpoint.recv_each_by(Peers::All, usize::MAX, deadline, record).map(drop);
        }
        let message = self.endpoint.recv_by(deadline)?;
        self.ledger.record(message.source(), &message);
        Ok(())
    }
}

fn gave_up(outcome: pshm::Result<()>) -> pshm::Result<bool> {
    match outcome {
        Err(pshm::Error::WouldBlock | pshm::Error::TimedOut) => Ok(true),
        other => other.map(|()| false),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn repeat_a_message<'a>(link: impl Link<'a>) {
        for (total, is_repeat) in [(1, false), (2, true)] {
            link.send(0, 0).unwrap();
            link.receive_until(total).unwrap();
            assert_eq!(matches!(link.ledger().audit(), Err(Error::WrongData { from: 0 })), is_repeat);
        }
    }

    #[test]
    fn a_repeated_message_fails_the_audit() {
        let endpoint = Endpoint::builder().size(1).join().unwrap();
        repeat_a_message(Active::open(&endpoint, Payloads::new(8)).unwrap());
        repeat_a_message(Plain::<false>::open(&endpoint, Payloads::new(8)).unwrap());
        repeat_a_message(Plain::<true>::open(&endpoint, Payloads::new(8)).unwrap());
    }
}
