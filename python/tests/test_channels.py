import asyncio
import threading

import numpy as np
import pytest
from conftest import die, succeed

import pshm


def test_every_subscriber_gets_every_sample(start, name):
    topic = pshm.Topic(name, capacity=4)

    def subscribe():
        assert all(got == {"n": number} for number, got in zip(range(1000), topic.subscriber(), strict=False))

    subscribers, publisher = [start(subscribe), start(subscribe, method="fork")], topic.publisher()
    publisher.wait_for_receivers(2)
    for number in range(1000):
        publisher.send({"n": number})
    succeed(*subscribers)


def test_a_topic_that_drops_says_how_many(name):
    topic = pshm.Topic(name, drop_oldest=True, capacity=2)
    publisher, subscriber = topic.publisher(), topic.subscriber()
    for number in range(5):
        publisher.send(number)
    with subscriber.take() as sample:
        assert (sample.value, sample.lost_before, subscriber.lost()) == (3, 3, 3)


def test_a_raw_channel_carries_bytes_and_no_objects(name):
    topic = pshm.Topic(name, raw=True)
    publisher, subscriber = topic.publisher(), topic.subscriber()
    pytest.raises(TypeError, pshm.Topic(name).subscriber).match("python")
    pytest.raises(TypeError, publisher.send, "text")
    pytest.raises(ValueError, pshm.Topic(name, raw=True, capacity=7).subscriber).match("capacity is 7")
    for data in (b"", b"\x80", bytearray(b"ab" * 500_000), np.arange(3)):
        publisher.send(data)
        assert subscriber.recv() == bytes(data)
    with publisher.loan_array(2, np.uint8) as loan:
        loan.array[:] = 65
    assert subscriber.recv() == b"AA"


def test_closing_ends_another_threads_wait(name):
    subscriber = pshm.Topic(name).subscriber()
    threading.Timer(0.05, subscriber.close).start()
    pytest.raises(ValueError, subscriber.recv).match("closed")


def test_work_is_retried_unless_it_was_done(start, name):
    jobs = pshm.WorkQueue(name)
    producer, worker = jobs.producer(), jobs.worker()
    producer.send(np.arange(3))
    start(lambda: (jobs.worker().take(), die())).join()
    with pytest.raises(KeyError), worker.take(60) as sample:
        assert sample.retries == 1
        raise KeyError
    # It keeps a view of what it has done.
    start(lambda: (jobs.worker().recv(60), die())).join()
    pytest.raises(TimeoutError, worker.recv, 0.5)


def test_a_service_answers_in_batches_and_in_parts(start, name):
    service = pshm.Service(name)

    def serve():
        server, kept = service.server(), []
        while True:
            for request in reversed(server.recv_batch(8)):
                kept.append(request.value)
                try:
                    with request:
                        for value in request.value:
                            request.send(1 // int(value))
                except ZeroDivisionError:
                    pass

    client = service.client()
    pytest.raises(TimeoutError, client.call, [1], 0.01)
    calls = [client.send(values) for values in ([1, -1], np.array([1, 1, 1]), [], np.array([1, 0]), [0])]
    server = start(serve)
    assert [list(call) for call in calls[:3]] == [[1, -1], [1, 1, 1], []]
    assert calls[3].recv() == 1
    for call in calls[2:]:
        pytest.raises(pshm.PeerError, call.recv)
    server.kill()
    server.join()
    start(lambda: (service.server().recv(), die()))
    pytest.raises(ConnectionError, client.call, [1]).match("died")


def test_tasks_call_and_serve(name):
    service = pshm.Service(name, capacity=2)

    async def serve():
        async for request in service.server():
            await request.send_async(request.value**2)
            request.finish()

    async def main():
        client, serving = service.client(), asyncio.create_task(serve())
        await client.wait_for_receivers_async()
        assert await asyncio.gather(*map(client.call_async, range(50))) == [number**2 for number in range(50)]
        assert [part async for part in await client.send_async(3)] == [9]
        serving.cancel()
        with pytest.raises(TimeoutError):
            await client.call_async(1, 0.05)

    asyncio.run(main())


def test_pointers_do_not_travel_as_bytes(name):
    publisher = pshm.Topic(name, raw=True).publisher()
    for dtype in (object, [("count", int), ("thing", object)]):
        pytest.raises(TypeError, publisher.send, np.zeros(2, dtype)).match("pointers")
    publisher.send(np.zeros(2, [("Order", int)]))


def test_receivers_can_keep_every_array(name):
    topic, service, kept = pshm.Topic(name), pshm.Service(name + "s"), []
    publisher, subscriber, client, server = topic.publisher(), topic.subscriber(), service.client(), service.server()
    for number in range(5000):
        publisher.send(np.array([number]), 10)
        call = client.send(np.array([number]), 10)
        with server.recv() as request:
            request.send(request.value, 10)
            kept.append((subscriber.recv(), request.value, call.recv()))
    assert np.array_equal(kept, np.arange(5000).repeat(3).reshape(-1, 3, 1)) and not kept[-1][0].flags.writeable


def test_a_request_that_is_forgotten_fails_although_its_array_is_kept(name):
    service = pshm.Service(name)
    client, server = service.client(), service.server()
    call = client.send(np.ones(3))
    kept = server.recv().value
    pytest.raises(pshm.PeerError, call.recv, 10)
    assert kept.all()


class Unreadable:
    def __reduce__(self):
        return int, ("no number",)


def test_a_call_that_cannot_be_read_spoils_no_batch(name):
    client, server = pshm.Service(name).client(), pshm.Service(name).server()
    calls = [client.send(value) for value in (1, Unreadable(), 3)]
    assert [request.value for request in server.recv_batch(8)] == [1]
    pytest.raises(ValueError, server.recv_batch, 8).match("no number")
    pytest.raises(pshm.PeerError, calls[1].recv)
    assert server.recv().value == 3


@pytest.mark.parametrize("seconds", [0, 0.5, None])
def test_any_open_timeout_opens_a_fresh_channel(name, seconds):
    assert pshm.Topic(name, open_timeout=seconds).publisher().receivers() == 0
