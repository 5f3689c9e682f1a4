//! Shared buffers, which change hands without a copy.

use pshm::{Deadline, Endpoint, Error};

use crate::common::inspect::segment_memory;
use crate::common::{Job, check, fill};
use crate::{BRIEFLY, assert_fails, until_full};

#[test]
fn a_buffer_goes_round_in_order_and_comes_back_in_place() {
    Job::new(3).run(|endpoint| {
        let (rank, next) = (endpoint.rank(), (endpoint.rank() + 1) % 3);
        let pass_on = |mut buffer: pshm::SharedBuffer| {
            fill(next, &mut buffer);
            endpoint.send(next, b"before").unwrap();
            endpoint.send_buffer(next, buffer).unwrap();
        };
        for len in [0, 1, 4097, 3_000_001, 5] {
            let receive = || {
                assert_eq!(&*endpoint.recv().unwrap().into_buffer().unwrap_err(), b"before");
                let buffer = endpoint.recv().unwrap().into_buffer().unwrap();
                check(rank, len, &buffer);
                buffer
            };
            if rank == 0 {
                let buffer = endpoint.create_buffer(len).unwrap();
                assert!(buffer.iter().all(|&byte| byte == 0), "a reused buffer is zeroed");
                let address = buffer.as_ptr();
                pass_on(buffer);
                assert_eq!((receive().as_ptr(), address.addr() % 4096), (address, 0));
            } else {
                pass_on(receive());
            }
        }
    });
}

#[test]
fn a_rank_has_256_buffers_at_a_time_and_dropping_frees_them() {
    Job::new(1).run(|endpoint| {
        let before = segment_memory();
        let mut buffers = Vec::from_iter((0..256).map(|_| endpoint.create_buffer(100_000).unwrap()));
        buffers.iter_mut().enumerate().for_each(|(number, buffer)| fill(number, buffer));
        assert_fails!(endpoint.create_buffer(1), Error::TooLarge { limit: 256, .. });
        buffers.pop();
        for len in [usize::MAX, 1 << 50] {
            assert_fails!(endpoint.create_buffer(len), Error::NoMemory { .. } | Error::TooLarge { .. });
        }
        endpoint.create_buffer(200_000).unwrap().fill(1);
        buffers.into_iter().enumerate().for_each(|(number, buffer)| check(number, 100_000, &buffer));
        assert!(segment_memory() < before + 100_000);
    });
}

#[test]
fn a_failed_send_hands_the_buffer_back() {
    Job::cramped(1).run(|endpoint| {
        let (other, mut buffer) =
            (Endpoint::builder().job(Job::new(1).name()).join().unwrap(), endpoint.create_buffer(999).unwrap());
        fill(0, &mut buffer);
        let sent = until_full(|_, now| endpoint.send_by(0, &[], now));
        let mut error;
        (error, buffer) = refusal(endpoint.send_buffer(1, buffer));
        assert!(matches!(error, Error::NoSuchRank { .. }));
        (error, buffer) = refusal(endpoint.send_buffer_by(0, buffer, Deadline::NOW));
        assert_eq!(error, Error::WouldBlock);
        (error, buffer) = refusal(endpoint.send_buffer_by(0, buffer, BRIEFLY));
        assert_eq!(error, Error::TimedOut);
        (error, buffer) = refusal(other.send_buffer(0, buffer));
        assert!(matches!(error, Error::Misuse(_)));
        (0..sent).for_each(|_| assert!(endpoint.recv().unwrap().is_empty()));
        endpoint.send_buffer(0, buffer).unwrap();
        let buffer = endpoint.recv_from_by(0, Deadline::NOW).unwrap().into_buffer().unwrap();
        check(0, 999, &buffer);
    });
}

fn refusal(result: Result<(), pshm::Unsent>) -> (Error, pshm::SharedBuffer) {
    let unsent = result.unwrap_err();
    assert_eq!(unsent.to_string(), unsent.error().to_string());
    (unsent.error().clone(), unsent.into_buffer())
}
