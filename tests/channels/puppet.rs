//! A process that does what the test tells it, with samples of `u64`.

use std::any::Any;

use pshm::channel::{Call, Client, Receiver, Sender, Server};

use crate::*;

#[derive(Default)]
struct Ends {
    sender: Option<Sender<u64>>,
    receiver: Option<Receiver<u64>>,
    client: Option<Client<u64, u64>>,
    server: Option<Server<u64, u64>>,
    call: Option<Call<u64>>,
    held: Vec<Box<dyn Any>>,
}

pub fn puppet(channel: impl FnOnce() -> Channel) -> Program {
    program(|| {
        let (mut channel, mut ends) = (channel(), Ends::default());
        loop {
            let line = hear();
            let (order, number) = line.split_once(' ').map_or((&*line, 0), |(order, it)| (order, it.parse().unwrap()));
            say(ends.obey(&mut channel, order, number).unwrap_or_else(|error| format!("{error:?}: {error}")));
        }
    })
}

impl Ends {
    fn obey(&mut self, channel: &mut Channel, order: &str, number: u64) -> pshm::Result<String> {
        let (sender, receiver) = (|| self.sender.as_ref().unwrap(), || self.receiver.as_ref().unwrap());
        match order {
            "capacity" => *channel = channel.clone().capacity(number as usize),
            "patience" => *channel = channel.clone().open_timeout(Duration::from_millis(number)),
            "publisher" => self.sender = Some(channel.publisher()?),
            "subscriber" => self.receiver = Some(channel.subscriber()?),
            "producer" => self.sender = Some(channel.producer()?),
            "worker" => self.receiver = Some(channel.worker()?),
            "client" => self.client = Some(channel.client()?),
            "server" => self.server = Some(channel.server()?),
            "leave" => *self = Self::default(),
            "send" => sender().send(&number).wait()?,
            "await" => sender().wait_for_receivers(number as usize).wait()?,
            "receivers" => return Ok(sender().receivers()?.to_string()),
            "recv" => return Ok(receiver().recv().wait()?.to_string()),
            "try" => return Ok(receiver().recv().try_now().map_or("none".into(), |sample| sample.to_string())),
            "lost" => return Ok(receiver().lost()?.to_string()),
            "hold" => {
                let sample = receiver().recv().wait()?;
                assert_eq!(u64::from(sample.retries()), number);
                self.held.push(Box::new(sample));
            }
            "call" => self.call = Some(self.client.as_ref().unwrap().send(&number).wait()?),
            "answer" => return Ok(self.call.as_mut().unwrap().recv().wait()?.to_string()),
            // It gives one part, and keeps the call.
            "serve" => {
                let request = self.server.as_ref().unwrap().recv().wait()?;
                request.send(&(*request + 1)).wait()?;
                self.held.push(Box::new(request));
            }
            "abandoned" => {
                let request = self.held[0].downcast_ref::<pshm::channel::Request<u64, u64>>().unwrap();
                return Ok(request.is_abandoned().to_string());
            }
            _ => panic!("no such order: {order}"),
        }
        Ok("ok".into())
    }
}

pub trait Puppet: Sized {
    fn ask(&mut self, order: &str) -> String;

    /// Each of these orders, with commas between them, must succeed.
    #[track_caller]
    fn must(&mut self, orders: &str) {
        for order in orders.split(", ") {
            assert_eq!(self.ask(order), "ok", "to {order:?}");
        }
    }

    #[track_caller]
    fn after(mut self, orders: &str) -> Self {
        self.must(orders);
        self
    }

    /// The order must fail with an error whose variant or message has these words.
    #[track_caller]
    fn refuses(&mut self, order: &str, words: &str) {
        let answer = self.ask(order);
        assert!(answer.contains(words), "{answer:?} lacks {words:?}");
    }
}

impl Puppet for Process {
    #[track_caller]
    fn ask(&mut self, order: &str) -> String {
        self.tell(order);
        self.line()
    }
}
