//! What errors say.

use pshm::{Deadline, Endpoint, Error, MAX_PAYLOAD};

use crate::common::Job;
use crate::{BRIEFLY, PING, assert_fails, until_full};

#[track_caller]
fn assert_says<T>(result: pshm::Result<T>, words: &str) {
    let message = result.err().unwrap().to_string();
    assert!(message.contains(words), "{message}");
}

#[test]
fn a_time_out_names_its_call_and_whom_it_waited_for() {
    Job::cramped(3).run_unjoined(|| {
        let endpoint = Endpoint::join().unwrap();
        if endpoint.rank() != 0 {
            return assert_eq!(endpoint.wait_on(0, || false), Err(Error::Left { rank: 0 }));
        }
        assert_says(endpoint.recv_from_by(2, BRIEFLY), "recv waited for a message from rank 2");
        assert_says(endpoint.recv_by(BRIEFLY), "recv waited for a message from any rank");
        assert_says(endpoint.wait_on_by(&[1, 2], BRIEFLY, || false), "condition waited on ranks 1-2");
        assert_says(endpoint.send_by(1, &[0; MAX_PAYLOAD + 1], BRIEFLY), "rank 1 to receive it, so two ranks must not");
        until_full(|_, now| endpoint.send_by(2, &[], now));
        assert_says(endpoint.send_by(2, &[], BRIEFLY), "send waited for room, which rank 2 makes");
        assert_says(endpoint.flush_by(2, BRIEFLY), "flush waited for rank 2");
        assert_says(endpoint.barrier_by(BRIEFLY), "a barrier waited for ranks 1-2");
        std::thread::spawn(|| assert_eq!(Error::TimedOut.to_string(), "the deadline passed")).join().unwrap();
    });
}

#[test]
fn after_a_broadcast_has_timed_out_every_barrier_says_that_it_was_abandoned() {
    Job::new(2).run_unjoined(|| {
        let endpoint = Endpoint::join().unwrap();
        if endpoint.rank() == 0 {
            assert_says(
                endpoint.broadcast_by(1, &mut [0_u8], BRIEFLY),
                "a broadcast of 1 byte from rank 1 waited for rank 1",
            );
            endpoint.send(1, &[]).unwrap();
            return assert_fails!(endpoint.recv(), Error::Left { rank: 1 });
        }
        endpoint.recv().unwrap();
        assert_eq!([endpoint.barrier(), endpoint.barrier()], [const { Err(Error::Abandoned { rank: 0 }) }; 2]);
    });
}

#[test]
fn a_payload_that_is_too_long_is_shown_a_way_out() {
    Job::new(1).run(|endpoint| {
        assert_says(endpoint.request(0, PING).payload(&[0; MAX_PAYLOAD + 1]).send(), "a Long message");
        assert_says(endpoint.send_by(0, &[0; MAX_PAYLOAD + 1], Deadline::NOW), "a send that may wait");
    });
}

#[test]
#[cfg(feature = "cli")]
fn a_rank_is_refused_a_look_at_its_own_job() {
    use pshm::command::inspect;
    Job::new(1).run(|_| {
        let (mut census, name) = (inspect::Census::take().unwrap(), std::env::var_os("PSHM_JOB").unwrap());
        let refusal = inspect::Job::read(census.named(&name, |_| false).unwrap()[0]).err().unwrap();
        assert!(refusal.to_string().contains("its own job"), "{refusal}");
    });
}
