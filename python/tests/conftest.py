import multiprocessing
import os
import signal
import subprocess
import sys
import uuid
from pathlib import Path

import pytest


@pytest.fixture(autouse=True, scope="session")
def remove_openmps_leftovers():
    """torch's OpenMP library leaves a file for each process that is forked or killed."""
    before = set(Path("/dev/shm").iterdir())
    yield
    for file in set(Path("/dev/shm").glob("__KMP_REGISTERED_LIB_*")) - before:
        if not Path("/proc", file.name.split("_")[-2]).exists():
            file.unlink(missing_ok=True)


@pytest.fixture
def name():
    return f"test-{uuid.uuid4().hex}"


@pytest.fixture
def start():
    """Starts a function in a process, which does not outlive the test."""
    started = []

    def start(function, *arguments, method="fork"):
        started.append(multiprocessing.get_context(method).Process(target=function, args=arguments))
        started[-1].start()
        return started[-1]

    yield start
    for process in started:
        process.kill()
        process.join()


def succeed(*processes):
    for process in processes:
        process.join()
    assert [process.exitcode for process in processes] == [0] * len(processes)


def die():
    os.kill(os.getpid(), signal.SIGKILL)


def run(*arguments, prefix=()):
    """Runs Python, and gives its output."""
    command = [*prefix, sys.executable, *map(str, arguments)]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True, start_new_session=True) as process:
        try:
            output, _ = process.communicate()
        finally:
            if process.returncode is None:
                os.killpg(process.pid, signal.SIGKILL)
    assert process.returncode == 0, output
    return output


def torchrun(size, program):
    return run(
        "-m", "torch.distributed.run", "--standalone", "--local-addr=127.0.0.1", f"--nproc-per-node={size}", program
    )
