"""A camera draws frames in shared memory, and two stages read the same bytes."""

import multiprocessing
import os

import numpy as np

import pshm

FRAMES = 60
SHAPE = (1080, 1920, 3)


def film(frames: pshm.Topic) -> None:
    with frames.publisher() as camera:
        camera.wait_for_receivers(2)
        for number in range(FRAMES):
            with camera.loan_array(SHAPE, np.uint8) as frame:
                frame.array[...] = number
        camera.send(None)


def measure(frames: pshm.Topic, colour: int, results: pshm.Queue) -> None:
    with frames.subscriber() as stage:
        for frame in stage:
            if frame is None:
                break
            results.put((colour, int(frame[::8, ::8, colour].mean())))


if __name__ == "__main__":
    frames, results = pshm.Topic(f"video-{os.getpid()}", capacity=4), pshm.Queue()
    stages = [multiprocessing.Process(target=measure, args=(frames, colour, results)) for colour in (0, 1)]
    for stage in stages:
        stage.start()
    film(frames)
    measured = sorted(results.get(timeout=60) for _ in range(2 * FRAMES))
    assert measured == [(colour, number) for colour in (0, 1) for number in range(FRAMES)]
    print(f"both stages measured {FRAMES} frames")
