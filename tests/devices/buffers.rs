//! Buffers on the host and on GPUs, pinning and lending.
#![allow(unsafe_code)]

use crate::*;

const LEN: usize = 300_001;

on_each_kind! {
    fn a_device_buffer_starts_zeroed_and_keeps_its_bytes(ranks: 1, gpus: 1) |_, gpus| {
        let (mut buffer, mut expected) = (gpus[0].allocate(LEN).unwrap(), vec![0; LEN]);
        assert!(contents(&buffer) == expected);
        fill("written", &mut expected[7..]);
        buffer.write(7, &expected[7..]).unwrap();
        for len in [LEN, 2 * LEN, 100, 200, 0, 5] {
            buffer.resize(len).unwrap();
            expected.resize(len, 0);
            assert!(contents(&buffer) == expected, "at {len} bytes");
        }
    };

    fn bad_sizes_change_nothing(ranks: 1, gpus: 1) |_, gpus| {
        let mut buffer = holding(&gpus[0], b"12345678");
        for offset in [7, 9, usize::MAX] {
            assert_fails!(buffer.write(offset, b"ab"), Error::OutOfRange { size: 8, .. });
            assert_fails!(buffer.read(offset, &mut [0; 2]), Error::OutOfRange { size: 8, .. });
        }
        assert_fails!(buffer.copy_from(&gpus[0].allocate(4).unwrap(), 0..8), Error::OutOfRange { size: 4, .. });
        assert_fails!(buffer.resize(usize::MAX), Error::TooLarge { .. });
        assert_fails!(buffer.resize(1 << 50), Error::NoMemory { .. } | Error::Gpu(_));
        assert_eq!(contents(&buffer), b"12345678");
    };

    fn a_range_is_copied_from_any_gpu_to_any(ranks: 1, gpus: 1) |_, gpus| {
        let bytes = payload("source", LEN);
        let source = holding(&gpus[0], &bytes);
        for gpu in gpus {
            let mut target = gpu.allocate(LEN).unwrap();
            target.copy_from(&source, 3..LEN - 2).unwrap();
            assert!(contents(&target) == [&[0; 3], &bytes[3..LEN - 2], &[0; 2]].concat());
        }
    };

    fn a_pair_is_copied_and_resized_as_one(ranks: 1, gpus: 1) |_, gpus| {
        let mut pair = BufferPair::new(HostBuffer::options().copied(b"frame").unwrap(), &gpus[0]).unwrap();
        let copier = &mut Copier::new(2).unwrap();
        pair.copy_in(None, copier).unwrap();
        pair.host_mut().fill(1);
        assert!(pair.resize(1 << 50).is_err());
        assert_eq!((pair.host().len(), pair.device().len()), (5, 5));
        pair.resize(7).unwrap();
        assert_eq!(pair.host()[..], [1, 1, 1, 1, 1, 0, 0]);
        pair.copy_out(None, copier).unwrap();
        assert_eq!(&pair.host()[..], b"frame\0\0");
    };

    fn a_region_is_pinned_once_at_a_time(ranks: 1, gpus: 1) |endpoint, gpus| {
        let window = endpoint.create_window(LEN).unwrap();
        let pinned = gpus[0].pin(window).unwrap();
        assert_fails!(gpus[0].pin(window).map(drop), Error::Gpu(_));
        drop(pinned);
        drop(gpus[0].pin(window).unwrap());
        for folder in ["/dev/shm", env!("CARGO_TARGET_TMPDIR")] {
            let store = Store::create(tempfile::tempdir_in(folder).unwrap().path().join("store"), 1 << 20).unwrap();
            let pinned = gpus[0].pin(store.allocate(LEN, 4096).unwrap()).map(|pinned| pinned.len());
            match nix::sys::statfs::statfs(folder).unwrap().filesystem_type() {
                nix::sys::statfs::TMPFS_MAGIC => assert_eq!(pinned, Ok(LEN)),
                _ => assert_fails!(pinned, Error::Gpu(why) if why.contains("file on disk")),
            }
        }
        assert!(gpus[0].pin(HostBuffer::options().zeroed(0).unwrap()).unwrap().is_empty());
    };

    fn a_shared_buffer_is_pinned_by_each_owner(ranks: 2, gpus: 1) |endpoint, gpus| {
        if endpoint.rank() == 0 {
            let mut pinned = gpus[0].pin(endpoint.create_buffer(LEN).unwrap()).unwrap();
            holding(&gpus[0], &payload("frame", LEN)).read(0, pinned.bytes_mut()).unwrap();
            endpoint.send_buffer(1, pinned.unpin()).unwrap();
        } else {
            let pinned = gpus[0].pin(endpoint.recv_from(0).unwrap().into_buffer().unwrap()).unwrap();
            check("frame", LEN, &contents(&holding(&gpus[0], &pinned)));
        }
    };

    fn a_lent_buffer_is_the_same_memory(ranks: 2, gpus: 1) |endpoint, gpus| {
        if endpoint.rank() == 0 {
            let lent = holding(&gpus[0], &payload("lent", LEN));
            endpoint.send(1, bytemuck::bytes_of(&lent.export().unwrap())).unwrap();
            endpoint.barrier().unwrap();
            check("returned", LEN, &contents(&lent));
        } else {
            let handle: IpcHandle = bytemuck::pod_read_unaligned(&endpoint.recv_from(0).unwrap());
            // SAFETY: rank 0 keeps it until the barrier.
            let mut borrowed = unsafe { gpus[0].import(&handle) }.unwrap();
            check("lent", LEN, &contents(&borrowed));
            borrowed.write(0, &payload("returned", LEN)).unwrap();
            drop(borrowed);
            endpoint.barrier().unwrap();
        }
    };
}

#[test]
fn a_host_buffer_lies_where_it_was_asked_to_even_after_resizing() {
    Job::new(1).run(|endpoint| {
        for memory in [HostBuffer::options(), HostBuffer::options().shared(endpoint)] {
            for (options, align, offset) in [
                (memory.clone(), 4096, 0),
                (memory.clone().align(1 << 21), 1 << 21, 0),
                (memory.clone().page_offset(100), 4096, 100),
            ] {
                assert_eq!(options.zeroed(3).unwrap()[..], [0; 3]);
                assert_eq!(options.filled(3, 9).unwrap()[..], [9; 3]);
                let mut expected = payload("host", 5000);
                let mut buffer = options.copied(&expected).unwrap();
                for len in [5000, LEN, 10, 20, 0] {
                    assert_fails!(buffer.resize(usize::MAX - 50), Error::TooLarge { .. });
                    buffer.resize(len).unwrap();
                    expected.resize(len, 0);
                    assert_eq!(buffer.as_ptr().addr() % align, offset);
                    assert!(buffer[..] == expected);
                }
            }
            assert_fails!(memory.clone().align(48).zeroed(1), Error::Setting { .. });
            assert_fails!(memory.clone().align(1 << 63).zeroed(1 << 62), Error::TooLarge { .. });
            assert_fails!(memory.clone().page_offset(1 << 20).zeroed(1), Error::TooLarge { .. });
            assert!(memory.zeroed(1 << 50).is_err());
        }
    });
}

#[test]
fn only_a_shared_host_buffer_can_be_sent() {
    Job::new(2).run(|endpoint| {
        if endpoint.rank() == 0 {
            let options = HostBuffer::options().page_offset(8);
            assert_eq!(&options.copied(b"mine").unwrap().into_shared().unwrap_err()[..], b"mine");
            let (buffer, range) = options.clone().shared(endpoint).copied(b"ours").unwrap().into_shared().unwrap();
            assert_eq!(range, 8..12);
            endpoint.send_buffer(1, buffer).unwrap();
        } else {
            assert_eq!(&endpoint.recv_from(0).unwrap().into_buffer().unwrap()[8..], b"ours");
        }
    });
}
