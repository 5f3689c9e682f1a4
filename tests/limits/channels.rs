//! The limits of a channel that take a full one, or a type of their own.

use pshm::{Channel, Error};

use crate::{GIB, NOW, NameOf, alone, assert_fails, assert_refused, capped};

pub fn channel() -> Channel {
    Channel::named(std::env::var("PSHM_JOB").unwrap())
}

#[test]
fn the_largest_backlog_arrives_whole() {
    const MOST: u32 = 1 << 20;
    // Each end maps the channel's memory, and as much again for its records.
    capped(1, 2 * GIB, || {
        assert_refused(channel().capacity(MOST as usize + 1).producer::<u32>(), "at most 1048576");
        let queue = channel().capacity(MOST as usize);
        let (producer, worker) = (queue.producer::<u32>().unwrap(), queue.worker::<u32>().unwrap());
        (0..MOST).for_each(|number| producer.send(&number).wait_by(NOW).unwrap());
        assert_fails!(producer.send(&MOST).wait_by(NOW), Error::WouldBlock);
        assert!(std::iter::from_fn(|| worker.recv().wait_by(NOW).ok().map(|sample| *sample)).eq(0..MOST));
    });
}

#[test]
fn a_sample_is_retried_63_times_and_then_counted_as_lost() {
    alone(|| {
        assert_refused(channel().retries(64).worker::<u8>(), "at most 63");
        let (worker, producer) = (channel().retries(63).worker::<u8>().unwrap(), channel().producer::<u8>().unwrap());
        [1, 2].iter().for_each(|value| producer.send(value).wait_by(NOW).unwrap());
        for retries in 0..=63 {
            let sample = worker.recv().wait_by(NOW).unwrap();
            assert_eq!((*sample, sample.retries()), (1, retries));
            sample.fail();
        }
        assert_eq!((*worker.recv().wait_by(NOW).unwrap(), worker.lost()), (2, Ok(1)));
    });
}

#[test]
fn a_types_name_has_255_bytes() {
    alone(|| {
        assert_refused(channel().producer::<NameOf<256>>(), "is 256, but at most 255");
        let producer = channel().producer::<NameOf<255>>().unwrap();
        producer.send(&NameOf(7)).wait_by(NOW).unwrap();
        assert_fails!(channel().worker::<NameOf<254>>(), Error::WrongType(_));
        assert_eq!(*channel().worker::<NameOf<255>>().unwrap().recv().wait_by(NOW).unwrap(), NameOf(7));
    });
}
