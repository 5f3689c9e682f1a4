//! Requests, replies and their handlers.

use std::panic::{self, AssertUnwindSafe};

use pshm::{ActiveMessage, Deadline, Endpoint, Error, MAX_ARGS, MAX_HANDLERS, MAX_PAYLOAD, Outgoing};

use crate::common::{Job, check, fill, payload};
use crate::{BRIEFLY, Counter, PING, PONG, assert_fails, await_note, mixed_len, until_full};

static REQUESTS: Counter = Counter::new();
static REPLIES: Counter = Counter::new();

/// Each source has this much of a window for its Long requests, and as much for its Long replies.
const PLACE: usize = 300_000;

#[derive(Debug, Clone, Copy, Hash)]
enum Form {
    Short,
    Medium(usize),
    Long(usize),
}

/// One message of a test, which both sides can work out.
#[derive(Debug, Clone, Copy, Hash)]
struct Expected {
    source: usize,
    handler: u16,
    number: usize,
    form: Form,
}

impl Expected {
    fn args(self) -> Vec<u32> {
        let mut args = vec![0; self.number % (MAX_ARGS + 1)];
        fill(("args", self), bytemuck::cast_slice_mut(&mut args));
        args
    }

    fn offset(self) -> usize {
        (self.source * 2 + usize::from(self.handler == PONG)) * PLACE + self.number % 9
    }

    fn send(self, outgoing: Outgoing<'_>) -> pshm::Result<()> {
        let args = self.args();
        match self.form {
            Form::Short => outgoing.args(&args).send(),
            Form::Medium(len) => outgoing.args(&args).payload(&payload(self, len)).send(),
            Form::Long(len) => outgoing.args(&args).long(self.offset(), &payload(self, len)).send(),
        }
    }

    fn check(self, message: &ActiveMessage<'_>) {
        assert_eq!(message.args(), self.args(), "{self:?}");
        match self.form {
            Form::Short => assert_eq!((message.payload().len(), message.landed()), (0, None)),
            Form::Medium(len) => {
                assert_eq!((message.payload().as_ptr().addr() % 8, message.landed()), (0, None));
                check(self, len, message.payload());
            }
            Form::Long(len) => {
                assert_eq!((message.payload().len(), message.landed()), (0, Some(self.offset()..self.offset() + len)));
                let (endpoint, mut landed) = (message.endpoint(), vec![0; len]);
                endpoint.window(endpoint.rank()).unwrap().get(self.offset(), &mut landed).unwrap();
                check(self, len, &landed);
            }
        }
    }
}

/// Every rank sends `count` requests to every rank, itself included, and each is answered. `forms`
/// gives the request's and the reply's. A round ends after `in_flight` requests to each.
fn all_ask_all(endpoint: &Endpoint, count: usize, in_flight: usize, forms: fn(usize) -> [Form; 2]) {
    let (rank, size) = (endpoint.rank(), endpoint.size());
    let ping = move |source, number| Expected { source, handler: PING, number, form: forms(number)[0] };
    let pong = move |source, number| Expected { source, handler: PONG, number, form: forms(number)[1] };
    let [pings, pongs] = [(); 2].map(|()| Vec::from_iter((0..size).map(|_| Counter::new())));
    let on_ping = move |request: pshm::Request<'_>| {
        let number = pings[request.source()].next();
        ping(request.source(), number).check(&request);
        REQUESTS.add();
        pong(rank, number).send(request.reply(PONG))
    };
    let on_pong = move |reply: ActiveMessage<'_>| {
        pong(reply.source(), pongs[reply.source()].next()).check(&reply);
        REPLIES.add();
    };
    endpoint.handlers().on_request(PING, on_ping).unwrap();
    endpoint.handlers().on_reply(PONG, on_pong).unwrap();
    endpoint.barrier().unwrap();
    for number in 0..count {
        (0..size).for_each(|to| ping(rank, number).send(endpoint.request(to, PING)).unwrap());
        if (number + 1) % in_flight == 0 {
            REPLIES.await_count(endpoint, (number + 1) * size);
        }
    }
    endpoint.barrier().unwrap();
    assert_eq!([REQUESTS.get(), REPLIES.get()], [count * size; 2]);
}

#[test]
fn every_form_of_request_gets_every_form_of_reply() {
    use Form::*;
    const FORMS: [Form; 10] = [
        Short,
        Medium(0),
        Medium(1),
        Medium(61),
        Medium(4097),
        Medium(MAX_PAYLOAD),
        Long(0),
        Long(3),
        Long(5000),
        Long(PLACE - 8),
    ];
    for job in [Job::new(1), Job::new(2), Job::cramped(3)] {
        job.run(|endpoint| {
            endpoint.create_window(2 * PLACE * endpoint.size()).unwrap();
            all_ask_all(endpoint, 200, 1, |number| [FORMS[number % 10], FORMS[number / 10 % 10]]);
        });
    }
}

#[test]
fn floods_in_which_all_reply_never_deadlock() {
    const LARGE: Form = Form::Medium(MAX_PAYLOAD);
    let floods: [fn(usize) -> [Form; 2]; 5] = [
        |_| [Form::Short, Form::Short],
        |_| [Form::Short, LARGE],
        |_| [LARGE, Form::Short],
        |_| [LARGE, LARGE],
        |number| [number, number / 3].map(mixed_len).map(Form::Medium),
    ];
    for forms in floods {
        for (size, count) in [(1, 500), (2, 1000), (8, 100)] {
            Job::cramped(size).run(|endpoint| all_ask_all(endpoint, count, count, forms));
        }
    }
}

#[test]
fn each_rank_sizes_its_own_window() {
    Job::new(4).run(|endpoint| {
        let len = |rank: usize| [0, 1, 4097, 20 << 20][rank];
        let window = endpoint.create_window(len(endpoint.rank())).unwrap();
        assert_eq!(window.as_ptr().addr() % 4096, 0);
        let mut bytes = vec![1; window.len()];
        window.get(0, &mut bytes).unwrap();
        assert!(bytes.iter().all(|&byte| byte == 0));
        endpoint.handlers().on_request(PING, |_| REQUESTS.add()).unwrap();
        endpoint.barrier().unwrap();

        let next = (endpoint.rank() + 1) % 4;
        assert_eq!(endpoint.window(next).unwrap().len(), len(next));
        endpoint.request(next, PING).long(0, &payload(next, len(next))).send().unwrap();
        REQUESTS.await_count(endpoint, 1);
        window.get(0, &mut bytes).unwrap();
        check(endpoint.rank(), len(endpoint.rank()), &bytes);
    });
}

#[test]
fn ids_are_chosen_or_assigned_before_or_after_joining() {
    Job::new(2).run_unjoined(|| {
        let handler = |mark: u32| {
            move |request: pshm::Request<'_>| {
                assert_eq!(request.args(), [mark]);
                REQUESTS.add();
            }
        };
        let highest = MAX_HANDLERS as u16 - 1;
        let builder = Endpoint::builder().on_request(highest, handler(0));
        let assigned_before = builder.handlers().on_request(None, handler(1)).unwrap();
        let endpoint = builder.join().unwrap();
        let chosen_after = endpoint.handlers().on_request(0, handler(2)).unwrap();
        let assigned_after = endpoint.handlers().on_request(None, handler(3)).unwrap();
        let ids = [highest, assigned_before, chosen_after, assigned_after];
        assert_eq!(endpoint.exchange(&ids).unwrap(), [[highest, highest - 1, 0, highest - 2]; 2]);
        for (mark, id) in (0..).zip(ids) {
            endpoint.request(1 - endpoint.rank(), id).args(&[mark]).send().unwrap();
        }
        REQUESTS.await_count(&endpoint, 4);
        endpoint.barrier().unwrap();
    });
}

#[test]
fn a_poll_is_bounded_and_serves_every_sender() {
    static FROM: [Counter; 3] = [const { Counter::new() }; 3];
    Job::new(3).run(|endpoint| {
        endpoint.handlers().on_request(PING, |request| FROM[request.source()].add()).unwrap();
        if endpoint.rank() != 0 {
            (0..1000).for_each(|_| endpoint.request(0, PING).send().unwrap());
            return endpoint.send(0, b"all sent").unwrap();
        }
        (1..3).for_each(|from| await_note(endpoint, from));
        assert_eq!(endpoint.poll().unwrap(), FROM[1].get() + FROM[2].get());
        assert!(FROM[1..].iter().all(|count| (1..1000).contains(&count.get())));
        FROM[1..].iter().for_each(|count| count.await_count(endpoint, 1000));
    });
}

#[test]
fn a_request_that_times_out_sends_nothing_and_leaves_the_window_alone() {
    Job::cramped(2).run(|endpoint| {
        let window = endpoint.create_window(8).unwrap();
        let on_ping = |request: pshm::Request<'_>| check(REQUESTS.next(), 16, request.payload());
        endpoint.handlers().on_request(PING, on_ping).unwrap();
        endpoint.barrier().unwrap();
        let mut sent = [0];
        if endpoint.rank() == 0 {
            await_note(endpoint, 1);
            sent = [until_full(|number, now| endpoint.request(1, PING).payload(&payload(number, 16)).send_by(now))];
            assert_fails!(endpoint.request(1, PING).long(0, b"too late").send_by(BRIEFLY), Error::TimedOut);
            endpoint.send(1, b"full").unwrap();
        } else {
            endpoint.send(0, b"not polling").unwrap();
            await_note(endpoint, 0);
        }
        endpoint.broadcast(0, &mut sent).unwrap();
        REQUESTS.await_count(endpoint, sent[0] * endpoint.rank());
        let mut bytes = [1; 8];
        window.get(0, &mut bytes).unwrap();
        assert_eq!((endpoint.poll(), bytes), (Ok(0), [0; 8]));
    });
}

#[test]
fn a_handler_may_send_but_not_wait() {
    Job::new(1).run(|endpoint| {
        let on_ping = |request: pshm::Request<'_>| {
            let endpoint = request.endpoint();
            endpoint.send_by(0, b"from a handler", Deadline::NOW).unwrap();
            assert_fails!(endpoint.send(0, b"refused"), Error::InHandler);
            assert_fails!(endpoint.reserve(0, 8), Error::InHandler);
            assert_fails!(endpoint.request(0, PING).send(), Error::InHandler);
            assert_fails!(endpoint.recv(), Error::InHandler);
            assert_fails!(endpoint.poll(), Error::InHandler);
            assert_fails!(endpoint.wait_until(|| true), Error::InHandler);
            assert_fails!(endpoint.barrier(), Error::InHandler);
            assert_fails!(endpoint.broadcast(0, &mut [0]), Error::InHandler);
            assert_fails!(endpoint.exchange(&0), Error::InHandler);
        };
        endpoint.handlers().on_request(PING, on_ping).unwrap();
        endpoint.request(0, PING).send().unwrap();
        assert_eq!([endpoint.poll(), endpoint.poll()], [Ok(1), Ok(0)]);
        assert_eq!(&*endpoint.recv().unwrap(), b"from a handler");
        assert_fails!(endpoint.recv_from_by(0, Deadline::NOW), Error::WouldBlock);
    });
}

#[test]
fn a_handlers_failure_reaches_the_poll_and_later_messages_run() {
    Job::new(1).run(|endpoint| {
        let on_ping = |_: pshm::Request<'_>| match REQUESTS.next() {
            0 => Err(Error::Misuse("from the handler")),
            1 => panic::resume_unwind(Box::new(())),
            _ => Ok(()),
        };
        endpoint.handlers().on_request(PING, on_ping).unwrap();
        [PING, PING, 99, PING].into_iter().for_each(|id| endpoint.request(0, id).send().unwrap());
        assert_fails!(endpoint.poll(), Error::Handler(cause) if *cause == Error::Misuse("from the handler"));
        assert!(panic::catch_unwind(AssertUnwindSafe(|| endpoint.poll())).is_err());
        assert_fails!(endpoint.poll(), Error::NoHandler { rank: 0, id: 99, .. });
        assert_eq!((endpoint.poll(), REQUESTS.get()), (Ok(1), 3));
    });
}

#[test]
fn long_requests_and_replies_find_room_wherever_they_fall_in_a_busy_ring() {
    static REPLIES: Counter = Counter::new();
    let len = |number: usize| MAX_PAYLOAD - number % 97 * 64;
    Job::new(2).run_unjoined(|| {
        let echo = |request: pshm::Request<'_>| {
            let bytes = request.payload();
            request.reply(PONG).payload(bytes).send()
        };
        let builder = Endpoint::builder().on_request(PING, echo);
        let endpoint =
            builder.on_reply(PONG, move |reply| check(0, len(REPLIES.next()), reply.payload())).join().unwrap();
        for number in (0..3000).filter(|_| endpoint.rank() == 0) {
            endpoint.request(1, PING).payload(&payload(0, len(number))).send_by(Deadline::NOW).unwrap();
            REPLIES.await_count(&endpoint, number + 1);
        }
        endpoint.barrier().unwrap();
    });
}
