//! Publishing and releasing follow the work on streams.

use crate::*;

on_each_kind! {
    fn every_subscriber_gets_every_frame_whole(gpus: 1) |devices| {
        Job::new(3).run(|endpoint| {
            let topic = named("").on_any_gpu(devices).memory(3 * FRAME);
            let len = |number: u8| [FRAME, 0, 1, 70_001][usize::from(number % 4)];
            if endpoint.rank() == 0 {
                let publisher = topic.publisher::<u64>().unwrap();
                let stream = publisher.device().unwrap().stream().unwrap();
                publisher.wait_for_receivers(2).wait().unwrap();
                (0..100).for_each(|number| send_frame(&publisher, &stream, len(number), number, KERNEL / 30));
            } else {
                let subscriber = topic.subscriber::<u64>().unwrap();
                let stream = subscriber.device().unwrap().stream().unwrap();
                for number in 0..100 {
                    let frame = subscriber.recv().wait().unwrap();
                    assert_eq!((*frame, frame.gpu_len()), (number.into(), len(number)));
                    let bytes = frame.gpu(&stream).unwrap();
                    assert_eq!(bytes.address().map(|address| address % 256), (!devices.is_simulated()).then_some(0));
                    assert!(is_filled(&bytes, len(number), number));
                }
            }
        });
    };

    fn a_frame_is_not_overwritten_while_a_kernel_has_yet_to_read_it(gpus: 1) |devices| {
        alone(devices, |frames, device, writing| {
            let (reading, copies) = (device.stream().unwrap(), named("copies").on_gpu(device).memory(8 * FRAME));
            let (producer, worker) = (frames.producer().unwrap(), frames.worker::<u64>().unwrap());
            let (copier, checker) = (copies.producer::<u64>().unwrap(), copies.worker::<u64>().unwrap());
            for value in 1..=4 {
                send_frame(&producer, writing, FRAME, value, Duration::ZERO);
                let (frame, mut copy) = (worker.recv().wait().unwrap(), copier.loan_gpu(FRAME).wait().unwrap());
                reading.start_kernel(KERNEL).unwrap();
                copy.gpu(&reading).unwrap().copy_from(&frame.gpu(&reading).unwrap()).unwrap();
                copier.publish(copy).unwrap();
            }
            for value in 1..=4 {
                assert!(is_filled(&checker.recv().wait().unwrap().gpu(writing).unwrap(), FRAME, value));
            }
        });
    };

    fn a_dropped_loan_is_not_lent_again_while_a_kernel_has_yet_to_write_it(gpus: 1) |devices| {
        alone(devices, |frames, device, slow| {
            let [first, second] = [(); 2].map(|()| frames.producer::<u64>().unwrap());
            let mut loan = first.loan_gpu(FRAME).wait().unwrap();
            slow.start_kernel(KERNEL).unwrap();
            loan.gpu(slow).unwrap().fill(1).unwrap();
            drop(loan);
            send_frame(&second, &device.stream().unwrap(), FRAME, 2, Duration::ZERO);
            slow.synchronize().unwrap();
            let frame = frames.worker::<u64>().unwrap().recv().wait().unwrap();
            assert!(is_filled(&frame.gpu(slow).unwrap(), FRAME, 2));
        });
    };

    fn samples_keep_their_order_across_streams_and_wait_for_all_of_theirs(gpus: 1) |devices| {
        alone(devices, |frames, device, slow| {
            let (publisher, subscriber) = (frames.publisher::<u64>().unwrap(), frames.subscriber::<u64>().unwrap());
            let fast = device.stream().unwrap();
            let mut first = publisher.loan_gpu(1000).wait().unwrap();
            *first = 1;
            first.gpu(&fast).unwrap().write(0, &[9; 1000]).unwrap();
            slow.start_kernel(KERNEL).unwrap();
            first.gpu(slow).unwrap().fill(1).unwrap();
            publisher.publish(first).unwrap();
            send_frame(&publisher, &fast, 1000, 2, Duration::ZERO);
            publisher.send(&3).wait().unwrap();
            for (value, len) in [(1, 1000), (2, 1000), (3, 0)] {
                let frame = subscriber.recv().wait().unwrap();
                assert!(*frame == u64::from(value) && frame.gpu_len() == len && is_filled(&frame.gpu(&fast).unwrap(), len, value));
            }
        });
    };

    fn publishing_and_dropping_do_not_wait_for_the_stream(gpus: 1) |devices| {
        alone(devices, |frames, _, stream| {
            let frames = frames.capacity(2);
            let (producer, worker) = (frames.producer::<u64>().unwrap(), frames.worker::<u64>().unwrap());
            send_frame(&producer, stream, FRAME / 2, 1, Duration::ZERO);
            let first = worker.recv().wait().unwrap();
            first.gpu(stream).unwrap();
            send_frame(&producer, stream, 256, 2, 10 * PATIENCE);
            drop(first);
            assert_fails!(worker.recv().wait_by(KERNEL), Error::TimedOut);
            assert_fails!(producer.loan_gpu(FRAME / 2).wait_by(NOW), Error::WouldBlock);
            // Samples that wait for their stream count towards the backlog.
            producer.send(&3).wait().unwrap();
            assert_fails!(producer.send(&4).wait_by(KERNEL), error @ Error::TimedOut if error.to_string().contains("streams"));
            std::process::exit(0);
        });
    };

    fn synchronizing_or_dropping_the_end_waits_for_what_was_published(gpus: 1) |devices| {
        alone(devices, |frames, _, stream| {
            let (producer, worker) = (frames.producer::<u64>().unwrap(), frames.worker::<u64>().unwrap());
            for value in 0..200 {
                send_frame(&producer, stream, 256, value, Duration::ZERO);
                stream.synchronize().unwrap();
                assert_eq!(*worker.recv().wait_by(NOW).unwrap(), u64::from(value));
            }
            send_frame(&producer, stream, 256, 7, KERNEL);
            drop(producer);
            let last = worker.recv().wait_by(NOW).unwrap();
            // The last sample of an end that has gone takes the channel with it.
            drop(worker);
            last.gpu(stream).unwrap();
            stream.start_kernel(KERNEL).unwrap();
            drop(last);
            named("").publisher::<u8>().unwrap();
        });
    };

    fn a_publisher_that_runs_ahead_of_its_stream_drops_nothing_for_that(gpus: 1) |devices| {
        alone(devices, |frames, _, stream| {
            let frames = frames.drop_oldest(true).memory(8 * FRAME).capacity(100);
            let (publisher, subscriber) = (frames.publisher::<u64>().unwrap(), frames.subscriber::<u64>().unwrap());
            send_frame(&publisher, stream, FRAME, 1, Duration::ZERO);
            send_frame(&publisher, stream, FRAME, 2, 10 * PATIENCE);
            assert_fails!(publisher.loan_gpu(FRAME).wait_by(KERNEL), Error::TimedOut);
            assert_eq!(*subscriber.recv().wait_by(NOW).unwrap(), 1);
            std::process::exit(0);
        });
    };

    fn synchronizing_waits_for_steps_that_are_only_queued_behind_the_stream(gpus: 1) |devices| {
        alone(devices, |frames, _, stream| {
            let (producer, worker) = (frames.producer::<u64>().unwrap(), frames.worker::<u64>().unwrap());
            for _ in 0..20 {
                send_frame(&producer, stream, 256, 0, KERNEL / 3);
                (1..1000).for_each(|value| producer.send(&value).wait().unwrap());
                stream.synchronize().unwrap();
                (0..1000).for_each(|value| assert_eq!(*worker.recv().wait_by(NOW).unwrap(), value));
            }
        });
    };

    fn a_subscriber_that_runs_ahead_of_its_stream_waits_for_it(gpus: 1) |devices| {
        alone(devices, |frames, _, stream| {
            let frames = frames.drop_oldest(true).memory(8 * FRAME);
            let (publisher, subscriber) = (frames.publisher::<u64>().unwrap(), frames.subscriber::<u64>().unwrap());
            let pass = || {
                publisher.publish(publisher.loan_gpu(FRAME).wait().unwrap()).unwrap();
                subscriber.recv().wait_by(PATIENCE)
            };
            for _ in 0..12 {
                let frame = pass().unwrap();
                frame.gpu(stream).unwrap();
                stream.start_kernel(KERNEL).unwrap();
            }
            // Those that the program itself keeps are its mistake, as on the host.
            let kept = [(); 6].map(|()| pass().unwrap());
            assert_fails!(pass(), Error::Misuse(_));
            kept[0].gpu(stream).unwrap();
            stream.start_kernel(10 * PATIENCE).unwrap();
            drop(kept);
            assert_fails!(subscriber.recv().wait_by(NOW), Error::WouldBlock);
            assert_fails!(pshm::channel::wait_any_by(&[&subscriber], KERNEL), Error::TimedOut);
            std::process::exit(0);
        });
    };

    fn a_call_reaches_its_server_only_after_its_kernel(gpus: 1) |devices| {
        alone(devices, |service, device, slow| {
            let (client, server) = (service.client::<u64, u64>().unwrap(), service.server::<u64, u64>().unwrap());
            let (mut input, fast) = (client.loan_gpu(1000).wait().unwrap(), device.stream().unwrap());
            slow.start_kernel(KERNEL).unwrap();
            input.gpu(slow).unwrap().fill(7).unwrap();
            let _call = client.publish(input).unwrap();
            assert!(is_filled(&server.recv().wait().unwrap().gpu(&fast).unwrap(), 1000, 7));
        });
    };

    fn a_service_answers_in_parts_and_finishes_after_them(gpus: 1) |devices| {
        Job::new(2).run(|endpoint| {
            let service = named("").on_any_gpu(devices).memory(8 * FRAME);
            let stream = devices.open("0").unwrap().stream().unwrap();
            if endpoint.rank() == 0 {
                let client = service.client::<[u8], u64>().unwrap();
                for round in 0..40 {
                    let mut input = client.loan_gpu(FRAME).wait().unwrap();
                    input[0] = round;
                    input.truncate(1);
                    input.gpu(&stream).unwrap().write(0, &payload(round, FRAME)).unwrap();
                    stream.start_kernel(KERNEL / 30).unwrap();
                    let mut call = client.publish(input).unwrap();
                    if round % 5 == 3 {
                        continue;
                    }
                    for part in 0..3 {
                        let answer = call.next_part().wait().unwrap().unwrap();
                        assert_eq!(*answer, part);
                        check(round, FRAME, &contents(&answer.gpu(&stream).unwrap(), FRAME));
                    }
                    assert!(call.next_part().wait().unwrap().is_none());
                }
            } else {
                let server = service.server::<[u8], u64>().unwrap();
                loop {
                    let request = server.recv().wait().unwrap();
                    for part in 0..3 {
                        let mut answer = request.loan_gpu(request.gpu_len()).wait().unwrap();
                        *answer = part;
                        stream.start_kernel(KERNEL / 30).unwrap();
                        answer.gpu(&stream).unwrap().copy_from(&request.gpu(&stream).unwrap()).unwrap();
                        request.publish(answer).unwrap();
                    }
                    let is_last = *request == [39];
                    request.finish();
                    if is_last {
                        break;
                    }
                }
            }
        });
    };
}

#[test]
#[allow(unsafe_code)]
#[ignore = "needs a GPU"]
fn the_programs_own_streams_order_samples_too_cuda() {
    let devices = common::gpus::cuda(1);
    alone(&devices, |frames, device, made| {
        let (producer, worker) = (frames.producer().unwrap(), frames.worker::<u64>().unwrap());
        let [default, per_thread] = [0, 2].map(std::ptr::without_provenance_mut);
        for (value, raw) in (1..).zip([default, per_thread, made.as_raw().unwrap()]) {
            // SAFETY: `made` outlives it.
            send_frame(&producer, &unsafe { device.adopt_stream(raw) }.unwrap(), FRAME, value, KERNEL);
            assert!(is_filled(&worker.recv().wait().unwrap().gpu(&device.stream().unwrap()).unwrap(), FRAME, value));
        }
    });
}

/// In the mock driver, a kernel of 13 ns fails.
#[test]
#[ignore = "needs the mock driver in TEST_MOCK_DRIVER"]
fn what_a_failed_kernel_leaves_is_never_received_cuda_mock() {
    Job::new(1).env("LD_LIBRARY_PATH", common::gpus::mock_driver()).run_unjoined(|| {
        let device = Devices::cuda().unwrap().open("0").unwrap();
        let (stream, jobs, service) = (device.stream().unwrap(), named("").on_gpu(&device), named("s").on_gpu(&device));
        let (producer, worker) = (jobs.producer::<u64>().unwrap(), jobs.worker::<u64>().unwrap());
        let (client, server) = (service.client::<u64, u64>().unwrap(), service.server::<u64, u64>().unwrap());
        producer.send(&1).wait().unwrap();
        let mut served = client.send(&1).wait().unwrap();
        let (job, request) = (worker.recv().wait().unwrap(), server.recv().wait().unwrap());
        let mut loans = [producer.loan_gpu(8).wait(), client.loan_gpu(8).wait(), request.loan_gpu(8).wait()].map(Result::unwrap);
        loans.iter_mut().for_each(|loan| _ = loan.gpu(&stream).unwrap());
        job.gpu(&stream).unwrap();
        stream.start_kernel(Duration::from_nanos(13)).unwrap();

        let [frame, call, answer] = loans;
        producer.publish(frame).unwrap();
        assert_fails!(client.publish(call).unwrap().recv().wait(), Error::Unanswered { server_died: false, .. });
        request.publish(answer).unwrap();
        request.send(&2).wait().unwrap();
        request.finish();
        assert_fails!(served.next_part().wait(), Error::Unanswered { server_died: false, .. });
        drop((job, producer));
        let again = worker.recv().wait().unwrap();
        assert_eq!((*again, again.retries()), (1, 1));
        assert_fails!(worker.recv().wait_by(NOW), Error::WouldBlock);
        assert_fails!(again.gpu(&stream), Error::Gpu(why) if why.contains("not published") && why.contains("kernel has failed"));
    });
}

/// Its next `gpu` gives the error, on which a program returns, and so drops the sample.
#[test]
#[ignore = "needs the mock driver in TEST_MOCK_DRIVER"]
fn a_worker_whose_stream_has_failed_finishes_no_more_samples_cuda_mock() {
    Job::new(1).env("LD_LIBRARY_PATH", common::gpus::mock_driver()).run_unjoined(|| {
        let device = Devices::cuda().unwrap().open("0").unwrap();
        let (stream, jobs) = (device.stream().unwrap(), named("").on_gpu(&device));
        let (producer, worker) = (jobs.producer::<u64>().unwrap(), jobs.worker::<u64>().unwrap());
        producer.send(&1).wait().unwrap();
        let job = worker.recv().wait().unwrap();
        job.gpu(&stream).unwrap();
        stream.start_kernel(Duration::from_nanos(13)).unwrap();
        drop(job);
        assert_fails!(worker.recv().wait().unwrap().gpu(&stream), Error::Gpu(_));
        drop(worker);
        assert_eq!(jobs.worker::<u64>().unwrap().recv().wait_by(NOW).unwrap().retries(), 2);
    });
}

/// In the mock driver, no event can be recorded just after a kernel of 14 ns.
#[test]
#[ignore = "needs the mock driver in TEST_MOCK_DRIVER"]
fn a_loan_that_no_event_can_follow_still_waits_for_its_stream_cuda_mock() {
    Job::new(1).env("LD_LIBRARY_PATH", common::gpus::mock_driver()).run_unjoined(|| {
        let device = Devices::cuda().unwrap().open("0").unwrap();
        let ([slow, fast], jobs) =
            ([(); 2].map(|()| device.stream().unwrap()), named("").on_gpu(&device).memory(FRAME));
        let (producer, worker) = (jobs.producer::<u64>().unwrap(), jobs.worker::<u64>().unwrap());
        let mut loan = producer.loan_gpu(FRAME).wait().unwrap();
        slow.start_kernel(KERNEL).unwrap();
        loan.gpu(&slow).unwrap().fill(1).unwrap();
        slow.start_kernel(Duration::from_nanos(14)).unwrap();
        producer.publish(loan).unwrap();
        send_frame(&producer, &fast, FRAME, 2, Duration::ZERO);
        assert_fails!(slow.synchronize(), Error::Gpu(why) if why.contains("not published"));
        assert!(is_filled(&worker.recv().wait().unwrap().gpu(&fast).unwrap(), FRAME, 2));
    });
}

/// The mock driver shuts down after a kernel of 15 ns, as a real one does while its process exits.
#[test]
#[ignore = "needs the mock driver in TEST_MOCK_DRIVER"]
fn an_exiting_sender_keeps_a_loan_that_its_kernel_may_still_write_cuda_mock() {
    Job::new(1).env("LD_LIBRARY_PATH", common::gpus::mock_driver()).run_unjoined(|| {
        let device = Devices::cuda().unwrap().open("0").unwrap();
        let (stream, jobs) = (device.stream().unwrap(), named("").on_gpu(&device).memory(FRAME));
        let [exiting, other] = [(); 2].map(|()| jobs.producer::<u64>().unwrap());
        stream.start_kernel(Duration::from_nanos(15)).unwrap();
        send_frame(&exiting, &stream, FRAME, 1, PATIENCE);
        let has_waited = other.loan_gpu(FRAME).wait_by(10 * KERNEL).is_err();
        std::process::exit((!has_waited).into());
    });
}
