"""Finding, building and running each contestant."""

import contextlib
import json
import os
import shlex
import shutil
import signal
import subprocess
import sys
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import NamedTuple

from cases import BUSY, CHANNELS, COLLECTIVES, TEAMS, THREADED, Case

HERE = Path(__file__).resolve().parent
ROOT = HERE.parent.parent
TARGET = Path(os.environ.get("CARGO_TARGET_DIR", ROOT / "target")).resolve()
OURS = ["rust", "plain", "batch", "gasnet.h", "gasnetex.h", "provider"]
ALONE = {"rust alone": "rust", "gasnet.h alone": "gasnet.h"}
"""The same contestants without their other thread, for the cases that have one."""
PEERS = ["uct", "gasnet", "gasnet-ex", "openmpi", "libfabric", "iceoryx2", "posix"]
NAMES = [*OURS, *ALONE, "bare", *PEERS]
PAIRS = {"pingpong", "stream"}
MESSAGES = PAIRS | {"alltoall", "fanin", "mixed", "duplex"}
GASNET_EX = {"gasnetex.h", "gasnet-ex"}
LONGEST_GASNET_REDUCTION = 8
"""GASNet's own takes minutes for the longest."""
TIME_LIMIT = 60

Command = Callable[[Case], list[str]]


class Contestant(NamedTuple):
    name: str
    works: set[str]
    command: Command
    conditions: frozenset[str] = frozenset([""])
    """The peers that only spin would take minutes beside a busy loop."""

    def can_run(self, case: Case) -> bool:
        is_of_two = self.works <= PAIRS | CHANNELS | {"queue", "barrier"}
        has_ranks = case.ranks == 2 or case.work not in PAIRS | CHANNELS or not is_of_two
        if self.name in GASNET_EX and case.work == "allreduce" and case.size > LONGEST_GASNET_REDUCTION:
            return False
        return case.work in self.works and case.condition in self.conditions and has_ranks

    def time(self, case: Case) -> float | None:
        """None if a peer fails, which should not cost the whole run."""
        command = ["taskset", "--cpu-list", ",".join(map(str, case.cpus())), *self.command(case)]
        with contextlib.ExitStack() as processes:
            for cpu in case.cpus() if case.condition in BUSY else []:
                loop = [
                    "taskset",
                    "--cpu-list",
                    str(cpu),
                    "timeout",
                    str(TIME_LIMIT),
                    "sh",
                    "-c",
                    "while :; do :; done",
                ]
                processes.enter_context(running(loop))
            try:
                output = processes.enter_context(running(command)).communicate(timeout=TIME_LIMIT)[0]
            except subprocess.TimeoutExpired:
                output = ""
        for line in output.splitlines():
            if line.startswith("{"):
                return float(json.loads(line)["ns_per_op"])
            if line.startswith(case.work + " "):
                return float(line.split()[2])
        print(f"{self.name} gave no result: {shlex.join(command)}", file=sys.stderr)
        return None if self.name in PEERS else sys.exit(1)


@contextlib.contextmanager
def running(command: list[str]) -> Iterator["subprocess.Popen[str]"]:
    """A peer's rank can outlive its parent and spin for ever, so the whole group is killed. The session stays, since
    the scheduler may share the cores out among sessions first."""
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True, process_group=0) as process:
        try:
            yield process
        finally:
            with contextlib.suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)


def flags(package: str, prefix: str | None) -> list[str] | None:
    """The compiler's flags for a package, if it is installed."""
    search = {"PKG_CONFIG_PATH": f"{prefix}/lib/pkgconfig"} if prefix else {}
    found = subprocess.run(
        ["pkg-config", "--cflags", "--libs", package],
        env=os.environ | search,
        capture_output=True,
        text=True,
        check=False,
    )
    words = shlex.split(found.stdout)
    run_paths = [f"-Wl,-rpath,{word[2:]}" for word in words if word.startswith("-L")]
    return words + run_paths if found.returncode == 0 else None


def compiled(program: Path, source: str, words: list[str]) -> Command:
    subprocess.run(["cc", "-O3", "-march=native", "-w", "-pthread", HERE / source, *words, "-o", program], check=True)
    return with_arguments(program)


def with_arguments(program: Path) -> Command:
    return lambda case: [str(program), case.work, str(case.size), str(case.steps())]


def pshm_bench(name: str, folder: Path) -> Contestant:
    kind = {"plain": ["--plain"], "batch": ["--batch"]}.get(name, [])

    def command(case: Case) -> list[str]:
        options = f"{case.work} -n {case.ranks} --bytes {case.size} --count {case.steps()} --json".split()
        is_asleep = case.condition == "asleep"
        thread = ["--other-thread", case.condition] * (case.condition in THREADED and name not in ALONE)
        return [str(folder / "bin/pshm"), "bench", *options, *kind, *thread, *["--asleep"] * is_asleep]

    if name == "batch":
        return Contestant(name, MESSAGES - {"pingpong"}, command)
    if name == "plain":
        return Contestant(name, MESSAGES, command, frozenset(["", *BUSY]))
    conditions = THREADED if name in ALONE else {"", "asleep", *BUSY, *THREADED}
    works = MESSAGES | COLLECTIVES | TEAMS | CHANNELS | {"fanout", "bulk", "threads", "queue", "teambarrier"}
    return Contestant(name, works, command, frozenset(conditions))


def over_gasnet(name: str, folder: Path, prefix: str | None) -> Contestant | None:
    if (words := flags("gasnet-smp-seq", prefix)) is None:
        return None
    is_ex = name in GASNET_EX
    program = compiled(folder / name.replace(" ", "-"), "am.c", ["-DEX"] * is_ex + words)

    def command(case: Case) -> list[str]:
        # GASNet gets its best wait mode for a crowded machine. pshm must find its own.
        mode = ["YIELD=1"] * (name in PEERS and case.is_crowded())
        thread = ["OTHER_THREAD=1"] * (case.condition == "used" and name not in ALONE)
        return ["env", *mode, *thread, "GASNET_QUIET=1", f"GASNET_PSHM_NODES={case.ranks}", *program(case)]

    conditions = {"gasnet.h": ["", "used", *BUSY], "gasnet.h alone": ["used"]}.get(name, [""])
    return Contestant(name, MESSAGES | {"barrier", *["allreduce"] * is_ex}, command, frozenset(conditions))


def open_mpi(name: str, folder: Path) -> Contestant | None:
    """Open MPI over its own shared memory, or over our provider."""
    prefix = os.environ.get("OPENMPI_PREFIX")
    mpirun = shutil.which("mpirun", path=prefix and f"{prefix}/bin")
    if mpirun is None or (words := flags("ompi-c", prefix)) is None:
        return None
    program = compiled(folder / name, "mpi.c", words)
    # mpirun listens on every interface, so it gets a network of its own where that is allowed.
    alone = ["unshare", "--net", "sh", "-c", 'ip link set lo up && exec "$@"', "sh"]
    if subprocess.run(["env", *alone, "true"], capture_output=True, check=False).returncode != 0:
        alone = []

    def command(case: Case) -> list[str]:
        options = "--allow-run-as-root --oversubscribe --bind-to none"
        options += " --mca pml cm --mca mtl ofi" if name == "provider" else " --mca pml ob1 --mca btl self,sm"
        options += f" --mca mpi_yield_when_idle {int(case.is_crowded())} -n {case.ranks}"
        provider = ["FI_PROVIDER=pshm", f"FI_PROVIDER_PATH={folder}/lib/libfabric"] * (name == "provider")
        return [*alone, "env", *provider, mpirun, *options.split(), *program(case)]

    others = COLLECTIVES | TEAMS | {"alltoall"} if name == "openmpi" else set()
    return Contestant(name, PAIRS | {"bulk"} | others, command)


def iceoryx2() -> Contestant:
    target = TARGET / "iceoryx2"
    build = ["cargo", "build", "--quiet", "--release", "--target-dir", str(target)]
    subprocess.run(build, cwd=HERE / "iceoryx2", check=True)
    program = with_arguments(target / "release/compare-iceoryx2")
    conditions = frozenset(["", "asleep"])
    return Contestant("iceoryx2", PAIRS | CHANNELS, lambda case: [*program(case), case.condition], conditions)


def of_two_ranks(name: str, folder: Path, source: str, words: list[str] | None) -> Contestant | None:
    return None if words is None else Contestant(name, PAIRS, compiled(folder / name, source, words))


def posix(folder: Path) -> Contestant:
    program = compiled(folder / "posix", "posix.c", [])
    works = PAIRS | CHANNELS | {"queue", "barrier"}

    def command(case: Case) -> list[str]:
        # Each step of these wakes an idle core, which can take a hundred times as long as another contestant's step.
        wakes_a_core = case.work != "stream" and not case.condition and not case.is_crowded()
        steps = max(case.steps() // 20, 40) if wakes_a_core else case.steps()
        return [*program(case)[:-1], str(steps), str(case.ranks)]

    return Contestant("posix", works, command, frozenset(["", *BUSY]))


def build(folder: Path, names: list[str]) -> tuple[Contestant, list[Contestant]]:
    """Returns the probe, and those of the named contestants that are installed."""
    subprocess.run(["make", "--silent", "install", f"PREFIX={folder}", "DESTDIR="], cwd=ROOT, check=True)
    bare = Contestant("bare", PAIRS, compiled(folder / "floor", "floor.c", []))

    def find(name: str) -> Contestant | None:
        match name:
            case "rust" | "plain" | "batch" | "rust alone":
                return pshm_bench(name, folder)
            case "gasnet.h" | "gasnetex.h" | "gasnet.h alone":
                return over_gasnet(name, folder, str(folder))
            case "uct":
                return of_two_ranks(name, folder, "uct.c", flags("ucx-uct", os.environ.get("UCX_PREFIX")))
            case "gasnet" | "gasnet-ex":
                return over_gasnet(name, folder, os.environ.get("GASNET_PREFIX"))
            case "openmpi" | "provider":
                return open_mpi(name, folder)
            case "libfabric":
                return of_two_ranks(name, folder, "fabric.c", flags(name, os.environ.get("LIBFABRIC_PREFIX")))
            case "iceoryx2":
                return iceoryx2()
            case "posix":
                return posix(folder)
        return bare

    found = {name: find(name) for name in NAMES if name in names or ALONE.get(name) in names}
    for name in (name for name, runner in found.items() if runner is None):
        print(f"{name} is not installed, and is left out", file=sys.stderr)
    return bare, [runner for runner in found.values() if runner]
