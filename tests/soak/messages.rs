//! A job whose ranks send each other messages of every kind. The survivors of a death go on, and later rejoin.

use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::SeqCst;
use std::thread;
use std::time::Duration;

use pshm::{ActiveMessage, Endpoint, Error, MAX_PAYLOAD, Result, Status};

use crate::ledger::Check;
use crate::member::{Dice, Member};
use crate::stamp::{Stamp, length};
use crate::{MEMBERS, WITNESS};

const PING: u16 = 1;
const PONG: u16 = 2;
const LONGEST: usize = 8 * MAX_PAYLOAD;
/// Each rank has this much of every window.
const PLOT: usize = 16 << 10;

/// By peer, in this job.
static REQUESTS: [AtomicUsize; MEMBERS] = [const { AtomicUsize::new(0) }; MEMBERS];
static REPLIES: [AtomicUsize; MEMBERS] = [const { AtomicUsize::new(0) }; MEMBERS];

pub fn work(me: &Member) {
    let builder = Endpoint::builder().job(me.folder.join("job")).join_timeout(Duration::from_secs(600));
    let builder = builder.queue_depth(16).queue_memory(2 << 20).direct_threshold(LONGEST / 2);
    let builder = builder.on_reply(PONG, |reply| _ = accept(&reply, &REPLIES)).on_request(PING, |request| {
        let (stamp, endpoint) = (accept(&request, &REQUESTS), request.endpoint());
        let mut put = vec![0; request.args()[0] as usize];
        if !put.is_empty() {
            endpoint.window(endpoint.rank())?.get(stamp.sender * PLOT, &mut put)?;
            assert_eq!(Stamp::read(&put), stamp);
        }
        let answer = Stamp { sender: endpoint.rank(), ..stamp }.payload(request.payload().len());
        request.reply(PONG).payload(&answer).send()
    });
    let (mut endpoint, mut dice) = (builder.join().unwrap(), me.dice(0));
    loop {
        endpoint.create_window(MEMBERS * PLOT).unwrap();
        thread::scope(|scope| {
            scope.spawn(|| receive(me, &endpoint));
            send(me, &endpoint, &mut dice);
        });
        endpoint = endpoint.rejoin().unwrap();
        REQUESTS.iter().chain(&REPLIES).for_each(|count| count.store(0, SeqCst));
        me.count(Check::Rejoin);
    }
}

fn accept(message: &ActiveMessage<'_>, counts: &[AtomicUsize]) -> Stamp {
    let stamp = Stamp::read(message.payload());
    assert_eq!((stamp.sender, stamp.number), (message.source(), counts[message.source()].fetch_add(1, SeqCst)));
    stamp
}

fn peers(me: &Member) -> Vec<usize> {
    (0..MEMBERS).filter(|&rank| rank != me.rank).collect()
}

/// Ends with an empty message to each peer.
fn send(me: &Member, endpoint: &Endpoint, dice: &mut Dice) {
    let (mut living, mut sent) = (peers(me), [0; MEMBERS]);
    let is_alive_after = |to: usize, result: Result<()>| {
        let is_its_death = |error: &Error| *error == Error::Died { rank: to } && to != WITNESS;
        result.inspect_err(|error| assert!(is_its_death(error), "sending to {to}: {error}")).is_ok()
    };
    let has_lost_a_rank = || (0..MEMBERS).any(|rank| endpoint.status(rank) != Ok(Status::Alive));
    while !(has_lost_a_rank() && me.ledger.is_replacing.load(SeqCst)) {
        me.fork_if_told(|| endpoint.send(WITNESS, &[]));
        me.pause(dice);
        living.retain(|&to| {
            let burst = (0..=dice.below(4)).try_for_each(|_| send_plain(me, endpoint, to, &mut sent[to], dice));
            is_alive_after(to, burst.and_then(|()| ask(me, endpoint, to, dice)))
        });
        me.end_step(0);
    }
    living.retain(|&to| is_alive_after(to, endpoint.send(to, &[])));
}

fn send_plain(me: &Member, endpoint: &Endpoint, to: usize, sent: &mut usize, dice: &mut Dice) -> Result<()> {
    let (stamp, len) = (me.stamp(*sent), length(dice, LONGEST));
    *sent += 1;
    match dice.below(3) {
        0 => endpoint.send(to, &stamp.payload(len)),
        1 => endpoint.world().send(to, stamp.number as u64, &stamp.payload(len)),
        _ if len <= MAX_PAYLOAD => endpoint.reserve(to, len).map(|mut reserved| {
            stamp.write(&mut reserved);
            reserved.commit();
        }),
        _ => {
            let mut buffer = endpoint.create_buffer(len)?;
            stamp.write(&mut buffer);
            Ok(endpoint.send_buffer(to, buffer)?)
        }
    }
}

/// The request's argument is the length of a put, which its handler checks.
fn ask(me: &Member, endpoint: &Endpoint, to: usize, dice: &mut Dice) -> Result<()> {
    let (stamp, len) = (me.stamp(REPLIES[to].load(SeqCst)), length(dice, PLOT));
    let has_put = match endpoint.window(to) {
        Err(Error::NoWindow { .. }) => false,
        window => window?.put(me.rank * PLOT, &stamp.payload(len)).map(|()| true)?,
    };
    let args = [if has_put { len as u32 } else { 0 }];
    endpoint.request(to, PING).args(&args).payload(&stamp.payload(length(dice, MAX_PAYLOAD))).send()?;
    // The other thread may run the handler, and then wakes this one.
    endpoint.wait_on(to, || REPLIES[to].load(SeqCst) > stamp.number)?;
    me.count(Check::Active);
    has_put.then(|| me.count(Check::Put));
    Ok(())
}

fn receive(me: &Member, endpoint: &Endpoint) {
    let (mut senders, mut received) = (peers(me), [0; MEMBERS]);
    while !senders.is_empty() {
        match endpoint.recv_from(&senders) {
            Ok(end) if end.is_empty() => senders.retain(|&rank| rank != end.source()),
            Ok(message) => {
                let (stamp, from) = (Stamp::read(&message), message.source());
                assert_eq!((stamp.sender, stamp.number), (from, received[from]));
                assert!([0, stamp.number as u64].contains(&message.tag()), "{stamp:?} has tag {}", message.tag());
                received[from] += 1;
                me.count(if message.len() > MAX_PAYLOAD { Check::Long } else { Check::Plain });
                me.end_step(1);
            }
            Err(Error::Died { rank }) if rank != WITNESS && senders.contains(&rank) => {
                senders.retain(|&sender| sender != rank);
            }
            Err(error) => panic!("receiving from {senders:?}: {error}"),
        }
    }
}
