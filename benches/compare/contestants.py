"""Finding, building and running each contestant."""

import contextlib
import json
import os
import shlex
import shutil
import signal
import subprocess
import sys
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

HERE = Path(__file__).resolve().parent
ROOT = HERE.parent.parent
TARGET = Path(os.environ.get("CARGO_TARGET_DIR", ROOT / "target")).resolve()
CORES = len(os.sched_getaffinity(0))
OURS = ["rust", "plain", "gasnet.h"]
NAMES = [*OURS, "bare", "uct", "gasnet", "openmpi", "iceoryx2"]
PAIRS = {"pingpong", "stream"}
MESSAGES = PAIRS | {"alltoall", "fanin", "mixed", "duplex"}
COLLECTIVES = {"barrier", "broadcast", "exchange"}
TIME_LIMIT = 60


class Case(NamedTuple):
    work: str
    size: int
    ranks: int

    def count(self) -> int:
        """Steps in a round, so that the fastest take some milliseconds and the slowest under a second."""
        steps = {"pingpong": 20_000, "oneline": 5_000, "broadcast": 100_000, "bulk": 100_000, "mixed": 1_000_000}
        steps = steps.get(self.work, 20_000 if self.work in COLLECTIVES | {"alltoall"} else 300_000)
        if self.ranks > CORES and self.work not in ("fanin", "broadcast"):
            steps = 4_000
        return max(2 * steps // self.ranks // (1 + self.size // 512), 4 if self.size > 1 << 20 else 40)


class Contestant(NamedTuple):
    name: str
    works: set[str]
    command: Callable[[Case], list[str]]

    def can_run(self, case: Case) -> bool:
        return case.work in self.works and (case.ranks == 2 or not self.works <= PAIRS)

    def time(self, case: Case) -> float:
        # A peer's rank can outlive its parent and spin for ever, so the whole group is killed.
        with subprocess.Popen(self.command(case), stdout=subprocess.PIPE, text=True, start_new_session=True) as process:
            try:
                output = process.communicate(timeout=TIME_LIMIT)[0]
            except subprocess.TimeoutExpired:
                output = ""
            finally:
                with contextlib.suppress(ProcessLookupError):
                    os.killpg(process.pid, signal.SIGKILL)
        for line in output.splitlines():
            if line.startswith("{"):
                return json.loads(line)["ns_per_op"]
            if line.startswith(case.work + " "):
                return float(line.split()[2])
        sys.exit(f"{self.name} gave no result: {shlex.join(self.command(case))}")


def flags(package: str, prefix: str | None) -> list[str] | None:
    """The compiler's flags for a package, if it is installed."""
    search = {"PKG_CONFIG_PATH": f"{prefix}/lib/pkgconfig"} if prefix else {}
    found = subprocess.run(
        ["pkg-config", "--cflags", "--libs", package], env=os.environ | search, capture_output=True, text=True
    )
    words = shlex.split(found.stdout)
    run_paths = [f"-Wl,-rpath,{word[2:]}" for word in words if word.startswith("-L")]
    return words + run_paths if found.returncode == 0 else None


def compiled(program: Path, source: str, words: list[str]) -> Callable[[Case], list[str]]:
    subprocess.run(["cc", "-O3", "-march=native", "-w", HERE / source, *words, "-o", program], check=True)
    return with_arguments(program)


def with_arguments(program: Path) -> Callable[[Case], list[str]]:
    return lambda case: [str(program), case.work, str(case.size), str(case.count())]


def pshm_bench(name: str, folder: Path) -> Contestant:
    def command(case: Case) -> list[str]:
        options = f"{case.work} -n {case.ranks} --bytes {case.size} --count {case.count()} --json".split()
        return [str(folder / "bin/pshm"), "bench", *options, *["--plain"] * (name == "plain")]

    return Contestant(name, MESSAGES | (COLLECTIVES | {"bulk", "threads"} if name == "rust" else set()), command)


def over_gasnet(name: str, folder: Path, prefix: str | None) -> Contestant | None:
    if (words := flags("gasnet-smp-seq", prefix)) is None:
        return None
    program = compiled(folder / name, "am.c", words)

    def command(case: Case) -> list[str]:
        # GASNet gets its best wait mode for a crowded machine. pshm must find its own.
        mode = ["YIELD=1"] * (name == "gasnet" and case.ranks > CORES)
        return ["env", *mode, "GASNET_QUIET=1", f"GASNET_PSHM_NODES={case.ranks}", *program(case)]

    return Contestant(name, MESSAGES | {"barrier"}, command)


def open_mpi(folder: Path) -> Contestant | None:
    prefix = os.environ.get("OPENMPI_PREFIX")
    mpirun = shutil.which("mpirun", path=prefix and f"{prefix}/bin")
    if mpirun is None or (words := flags("ompi-c", prefix)) is None:
        return None
    program = compiled(folder / "mpi", "mpi.c", words)
    # mpirun listens on every interface, so it gets a network of its own where that is allowed.
    alone = ["unshare", "--net", "sh", "-c", 'ip link set lo up && exec "$@"', "sh"]
    if subprocess.run(["env", *alone, "true"], capture_output=True).returncode != 0:
        alone = []

    def command(case: Case) -> list[str]:
        options = "--allow-run-as-root --oversubscribe --bind-to none --mca pml ob1 --mca btl self,sm"
        options += f" --mca mpi_yield_when_idle {int(case.ranks > CORES)} -n {case.ranks}"
        return [*alone, mpirun, *options.split(), *program(case)]

    return Contestant("openmpi", PAIRS | COLLECTIVES | {"alltoall", "bulk"}, command)


def iceoryx2() -> Contestant:
    target = TARGET / "iceoryx2"
    subprocess.run(["cargo", "build", "--quiet", "--release", "--target-dir", target], cwd=HERE / "iceoryx2", check=True)
    return Contestant("iceoryx2", PAIRS, with_arguments(target / "release/compare-iceoryx2"))


def uct(folder: Path) -> Contestant | None:
    if (words := flags("ucx-uct", os.environ.get("UCX_PREFIX"))) is None:
        return None
    return Contestant("uct", PAIRS, compiled(folder / "uct", "uct.c", words))


def build(folder: Path, names: list[str]) -> tuple[Contestant, list[Contestant]]:
    """Returns the probe, and those of the named contestants that are installed."""
    subprocess.run(["make", "--silent", "install", f"PREFIX={folder}", "DESTDIR="], cwd=ROOT, check=True)
    bare = Contestant("bare", PAIRS, compiled(folder / "floor", "floor.c", []))
    builders: dict[str, Callable[[], Contestant | None]] = {
        "rust": lambda: pshm_bench("rust", folder),
        "plain": lambda: pshm_bench("plain", folder),
        "gasnet.h": lambda: over_gasnet("gasnet.h", folder, str(folder)),
        "bare": lambda: bare,
        "uct": lambda: uct(folder),
        "gasnet": lambda: over_gasnet("gasnet", folder, os.environ.get("GASNET_PREFIX")),
        "openmpi": lambda: open_mpi(folder),
        "iceoryx2": iceoryx2,
    }
    found = {name: builders[name]() for name in NAMES if name in names}
    for name in (name for name, runner in found.items() if runner is None):
        print(f"{name} is not installed, and is left out", file=sys.stderr)
    return bare, [runner for runner in found.values() if runner]
