//! Openers that disagree, and bad names and settings.

use pshm::store::Stored;

use crate::*;

#[derive(Clone, Copy, bytemuck::Pod, bytemuck::Zeroable)]
#[repr(C)]
struct Point([f32; 2]);

impl Stored for Point {
    const NAME: &str = "Point";
}

#[test]
fn another_kind_or_type_shows_both() {
    alone(|| {
        let _first = channel().publisher::<u64>().unwrap();
        let ours = [
            (channel().producer::<u64>().map(drop), "a work queue of u64"),
            (channel().server::<u64, u8>().map(drop), "a service from u64 (size 8, alignment 8) to u8"),
            (channel().subscriber::<i64>().map(drop), "a topic of i64"),
            (channel().subscriber::<[u64]>().map(drop), "a topic of [u64]"),
            (channel().subscriber::<[u64; 2]>().map(drop), "a topic of u64 (size 16"),
            (channel().publisher::<Point>().map(drop), "a topic of Point (size 8, alignment 4)"),
        ];
        for (result, ours) in ours {
            assert_fails!(&result, Error::WrongType(_));
            assert_says(result, &[&name(), "is a topic of u64 (size 8, alignment 8), not", ours]);
        }
        work(&channel());
        let _first = numbered(0).client::<u8, u16>().unwrap();
        assert_says(numbered(0).server::<u8, u32>(), &["to u16", "to u32"]);
        assert_says(numbered(0).server::<u16, u16>(), &["from u8", "from u16"]);
    });
}

#[test]
fn another_setting_shows_both_and_one_left_out_is_taken() {
    alone(|| {
        let topic = channel().capacity(8).memory(1 << 20).align(256).history(2).drop_oldest(true);
        let _first = topic.publisher::<u64>().unwrap();
        for (other, message) in [
            (channel().capacity(9), "capacity is 9 here but 8"),
            (channel().memory(1000), "memory is 1000 here but 1048576"),
            (channel().align(128), "align is 128 here but 256"),
            (channel().history(0), "history is 0 here but 2"),
            (channel().drop_oldest(false), "drop_oldest is false here but true"),
        ] {
            assert_fails!(other.subscriber::<u64>(), Error::Conflict { .. });
            assert_says(other.publisher::<u64>(), &[message]);
        }
        topic.subscriber::<u64>().unwrap();
        assert_eq!(channel().publisher::<u64>().unwrap().largest(), 1 << 17);
        let _first = numbered(0).producer::<u8>().unwrap();
        assert_says(numbered(0).retries(4).worker::<u8>(), &["retries is 4 here but 3"]);
    });
}

#[test]
fn the_defaults_are_as_stated() {
    alone(|| {
        let _first = channel().publisher::<u8>().unwrap();
        let all = channel().capacity(1024).memory(256 << 20).align(64).history(0).drop_oldest(false);
        all.subscriber::<u8>().unwrap();
        channel().align(8).subscriber::<u8>().unwrap();
        let _first = numbered(0).history(3000).publisher::<u8>().unwrap();
        numbered(0).capacity(3000).subscriber::<u8>().unwrap();
    });
}

#[test]
fn bad_names_and_settings_are_refused_and_leave_nothing() {
    alone(|| {
        let before = count_descriptors();
        for name in ["", "a\0b", "/tmp/a\0b", &format!("{:n<81}", name())] {
            assert_says(Channel::named(name).publisher::<u8>(), &["the channel's name", "1 to 80 bytes"]);
        }
        for (result, message) in [
            (channel().capacity(0).publisher::<u8>(), "capacity is 0"),
            (channel().memory(0).publisher(), "memory is 0"),
            (channel().align(0).publisher(), "a power of two"),
            (channel().align(48).publisher(), "a power of two"),
            (channel().retries(1).publisher(), "only a work queue"),
            (channel().history(1).producer(), "only a topic"),
            (channel().drop_oldest(true).producer(), "only a topic"),
            (channel().memory(usize::MAX).publisher(), "at most"),
            (channel().capacity(usize::MAX).publisher(), "at most"),
            (channel().history(usize::MAX).publisher(), "history is"),
        ] {
            assert_says(result, &[message]);
        }
        assert_says(channel().history(1).client::<u8, u8>(), &["only a topic"]);
        assert_says(channel().publisher::<[()]>(), &["values that take room"]);
        assert_eq!((count_descriptors(), has_memory()), (before, false));
    });
}

#[test]
fn a_loan_is_published_only_where_it_was_borrowed() {
    alone(|| {
        let [first, second] = [(); 2].map(|()| channel().producer::<u8>().unwrap());
        assert_fails!(second.publish(first.loan().now()), Error::Misuse(_));
        assert!(channel().worker::<u8>().unwrap().recv().would_block());
    });
}
