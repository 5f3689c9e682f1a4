"""Jobs: a fixed group of ranks, with messages and collectives."""

import array
import asyncio
import itertools
import sys
from collections.abc import Callable, Generator, Sequence
from typing import Any, Generic, NamedTuple, TypeVar

from . import _arrays, _native
from ._encoding import decode, to_bytes
from ._waiting import Clock, beside_the_loop, in_thread, when_ready

T = TypeVar("T")
_INTEGERS = "bhilqn"


class Message(NamedTuple):
    """What a receive gives. After `recv_into`, `value` is the number of bytes."""

    value: Any
    source: int
    tag: int


class Operation(Generic[T]):
    """A send, a receive or a collective that has been started. Wait for it, or await it.

    Leave its buffers alone until it has ended. After a timeout it goes on, and can be waited for again.
    """

    def __init__(self, started: _native.Operation, finish: Callable[[Any], T]) -> None:
        self._started, self._finish = started, finish
        self._results: list[T] = []
        self._turn: asyncio.Lock | None = None

    def wait(self, timeout: float | None = None) -> T:
        """Waits for its end, and gives its result."""
        if not self._results:
            self._results.append(self._finish(self._started.wait(timeout)))
        return self._results[0]

    async def wait_async(self, timeout: float | None = None) -> T:
        """As `wait`, for asyncio. `await operation` has no timeout."""
        # Only the latest bell rings, so tasks take turns.
        self._turn = self._turn or asyncio.Lock()
        async with asyncio.timeout(timeout), self._turn:
            return await when_ready(lambda: self.wait(0), self._started.watch, _native.Bell, None)

    def __await__(self) -> Generator[Any, None, T]:
        return self.wait_async().__await__()

    def test(self) -> bool:
        """Whether it has ended."""
        return self._started.test()

    def cancel(self) -> bool:
        """Ends a send or a receive, and says whether it has done nothing."""
        return self._started.cancel()

    def _wait_or_cancel(self, timeout: float | None) -> T:
        try:
            return self.wait(timeout)
        except TimeoutError:
            if self.cancel():
                raise
            return self.wait(0)
        except BaseException:
            self.cancel()
            raise


def _nothing(_: object) -> None:
    return None


def bytes_of(data: Any) -> Any:
    """A tensor has no buffer of its own."""
    if not _arrays.is_of_torch(data):
        return data
    torch = sys.modules["torch"]
    if not (data.is_cpu and data.layout is torch.strided and data.is_contiguous()):
        raise ValueError("the tensor is not dense, contiguous and on the CPU; use a copy that is")
    # NumPy's view forbids resizing the tensor's memory, which an operation may be using.
    return row_of_bytes(data).numpy()


def row_of_bytes(tensor: Any) -> Any:
    """A contiguous tensor's. One of a single value, or none, may have any strides, which `view` would refuse."""
    return tensor.detach().as_strided([tensor.numel()], [1]).view(sys.modules["torch"].uint8)


def _dtype_of(data: Any) -> str:
    if hasattr(data, "dtype"):
        return str(data.dtype).removeprefix("torch.")
    view = memoryview(data)
    code = view.format.lstrip("@=")
    kind = "float" if code in "efd" else "int" if code in _INTEGERS else "uint" if code.lower() in _INTEGERS else code
    return f"{kind}{8 * view.itemsize}"


class Team:
    """Some ranks of a job, numbered from 0. `join` gives the team of all.

    Buffers are contiguous arrays, tensors or other objects with the buffer protocol. Each `start_` call gives an
    `Operation`, which asyncio can await. All members make the same collectives in the same order. One that times out
    goes on, and keeps its buffers.
    """

    rank: int
    size: int
    members: list[int]
    """Each member's rank in the job, by which a `PeerError` names it."""

    def __init__(self, team: _native.Team) -> None:
        self._team, self.rank, self.members = team, team.rank, team.members
        self.size = len(self.members)

    def start_send(self, value: Any, to: int, tag: int = 0) -> Operation[None]:
        """Starts `send`."""
        return self.start_send_bytes(to_bytes(value), to, tag)

    def start_send_bytes(self, data: Any, to: int, tag: int = 0) -> Operation[None]:
        """Starts `send_bytes`."""
        return Operation(self._team.send(bytes_of(data), to, tag), _nothing)

    def start_recv(self, source: int | None = None, tag: int | None = None) -> Operation[Message]:
        """Starts `recv`."""
        return Operation(self._team.recv(source, tag), lambda got: Message(decode(memoryview(got[2])), *got[:2]))

    def start_recv_into(self, data: Any, source: int | None = None, tag: int | None = None) -> Operation[Message]:
        """Starts `recv_into`."""
        return Operation(self._team.recv_into(bytes_of(data), source, tag), lambda got: Message(got[2], *got[:2]))

    def start_barrier(self) -> Operation[None]:
        """Starts `barrier`."""
        return Operation(self._team.barrier(), _nothing)

    def start_broadcast(self, data: Any, root: int = 0) -> Operation[None]:
        """Starts `broadcast`."""
        return Operation(self._team.broadcast(bytes_of(data), root), _nothing)

    def start_all_reduce(self, data: Any, op: str = "sum") -> Operation[None]:
        """Starts `all_reduce`."""
        return Operation(self._team.reduce(bytes_of(data), _dtype_of(data), op, None), _nothing)

    def start_reduce(self, data: Any, op: str = "sum", root: int = 0) -> Operation[None]:
        """Starts `reduce`."""
        return Operation(self._team.reduce(bytes_of(data), _dtype_of(data), op, root), _nothing)

    def start_reduce_scatter(self, whole: Any, mine: Any, op: str = "sum") -> Operation[None]:
        """Starts `reduce_scatter`."""
        if _dtype_of(whole) != _dtype_of(mine):
            raise TypeError(f"the buffers are of {_dtype_of(whole)} and {_dtype_of(mine)}; give both the same dtype")
        return Operation(self._team.reduce_scatter(bytes_of(whole), bytes_of(mine), _dtype_of(mine), op), _nothing)

    def start_all_gather(self, mine: Any, whole: Any) -> Operation[None]:
        """Starts `all_gather`."""
        return Operation(self._team.all_gather(bytes_of(mine), bytes_of(whole)), _nothing)

    def start_gather(self, mine: Any, whole: Any, root: int = 0) -> Operation[None]:
        """Starts `gather`."""
        whole = bytes_of(whole) if root == self.rank else bytearray()
        return Operation(self._team.gather(bytes_of(mine), whole, root, None), _nothing)

    def start_scatter(self, whole: Any, mine: Any, root: int = 0) -> Operation[None]:
        """Starts `scatter`."""
        whole = bytes_of(whole) if root == self.rank else b""
        return Operation(self._team.scatter(whole, bytes_of(mine), root, None), _nothing)

    def start_all_to_all(self, sent: Any, received: Any) -> Operation[None]:
        """Starts `all_to_all`."""
        return Operation(self._team.all_to_all(bytes_of(sent), bytes_of(received), None), _nothing)

    def send(self, value: Any, to: int, tag: int = 0, timeout: float | None = None) -> None:
        """Sends a copy of an object. After a timeout it is not sent."""
        self.start_send(value, to, tag)._wait_or_cancel(timeout)

    def send_bytes(self, data: Any, to: int, tag: int = 0, timeout: float | None = None) -> None:
        """Sends a buffer's bytes, for `recv_into`."""
        self.start_send_bytes(data, to, tag)._wait_or_cancel(timeout)

    def recv(self, source: int | None = None, tag: int | None = None, timeout: float | None = None) -> Message:
        """Receives an object. `None` accepts any source, or any tag."""
        return self.start_recv(source, tag)._wait_or_cancel(timeout)

    def recv_into(
        self, data: Any, source: int | None = None, tag: int | None = None, timeout: float | None = None
    ) -> Message:
        """Receives bytes into the start of a buffer."""
        return self.start_recv_into(data, source, tag)._wait_or_cancel(timeout)

    def barrier(self, timeout: float | None = None) -> None:
        """Waits until every member has called it."""
        self.start_barrier().wait(timeout)

    def broadcast(self, data: Any, root: int = 0, timeout: float | None = None) -> None:
        """Copies the root's buffer into every other member's."""
        self.start_broadcast(data, root).wait(timeout)

    def all_reduce(self, data: Any, op: str = "sum", timeout: float | None = None) -> None:
        """Reduces in place, by sum, product, min, max, and, or or xor. All members get the same bits."""
        self.start_all_reduce(data, op).wait(timeout)

    def reduce(self, data: Any, op: str = "sum", root: int = 0, timeout: float | None = None) -> None:
        """As `all_reduce`, for the root alone."""
        self.start_reduce(data, op, root).wait(timeout)

    def reduce_scatter(self, whole: Any, mine: Any, op: str = "sum", timeout: float | None = None) -> None:
        """Reduces `whole`, and gives each member its equal part."""
        self.start_reduce_scatter(whole, mine, op).wait(timeout)

    def all_gather(self, mine: Any, whole: Any, timeout: float | None = None) -> None:
        """Gathers every member's buffer into everyone's `whole`, in the order of ranks."""
        self.start_all_gather(mine, whole).wait(timeout)

    def gather(self, mine: Any, whole: Any, root: int = 0, timeout: float | None = None) -> None:
        """As `all_gather`, for the root alone. Others may give `None` for `whole`."""
        self.start_gather(mine, whole, root).wait(timeout)

    def scatter(self, whole: Any, mine: Any, root: int = 0, timeout: float | None = None) -> None:
        """The reverse of `gather`."""
        self.start_scatter(whole, mine, root).wait(timeout)

    def all_to_all(self, sent: Any, received: Any, timeout: float | None = None) -> None:
        """Copies part j of member i's `sent` to part i of member j's `received`."""
        self.start_all_to_all(sent, received).wait(timeout)

    def broadcast_object(self, value: Any, root: int = 0, timeout: float | None = None) -> Any:
        """The root's object."""
        clock, data = Clock(timeout), to_bytes(value) if root == self.rank else b""
        size = array.array("Q", [len(data)])
        self.broadcast(size, root, timeout)
        data = data or bytearray(size[0])
        self.broadcast(data, root, clock.left())
        return value if root == self.rank else decode(memoryview(data))

    def all_gather_object(self, value: Any, timeout: float | None = None) -> list[Any]:
        """Every member's object."""
        return self.all_to_all_object([value] * self.size, timeout)

    def all_to_all_object(self, values: Sequence[Any], timeout: float | None = None) -> list[Any]:
        """Sends each member one of these objects, and gives the one from each."""
        if len(values) != self.size:
            raise ValueError(f"there are {len(values)} objects; give one for each of the {self.size} members")
        encoded = {key: to_bytes(value) for key, value in {id(value): value for value in values}.items()}
        # Arrays are aligned within their object's bytes.
        parts = [encoded[id(value)].ljust(len(encoded[id(value)]) + 63 & ~63, b"\0") for value in values]
        clock, sent, expected = Clock(timeout), array.array("Q", map(len, parts)), array.array("Q", [0] * self.size)
        self.all_to_all(sent, expected, timeout)
        received = memoryview(bytearray(sum(expected)))
        self._team.all_to_all(b"".join(parts), received, (list(sent), list(expected))).wait(clock.left())
        return [decode(received[start:end]) for start, end in itertools.pairwise(itertools.accumulate([0, *expected]))]

    def split(self, colour: int | None, key: int = 0, timeout: float | None = None) -> "Team | None":
        """The team of those that give the same colour, in the order of their keys; or `None` for no colour."""
        team = in_thread(lambda: self._team.split(colour, key, timeout)).result()
        return team and Team(team)

    def revoke(self) -> None:
        """Ends all of the team's waits, on every member, with `PeerError`."""
        self._team.revoke()

    def shrink(self, timeout: float | None = None) -> "Team":
        """The team of the living. All survivors call it."""
        return Team(self._team.shrink(timeout))

    async def broadcast_object_async(self, value: Any, root: int = 0, timeout: float | None = None) -> Any:
        """As `broadcast_object`, for asyncio. For this and those below, start no other collective meanwhile."""
        return await beside_the_loop(lambda: self.broadcast_object(value, root, timeout))

    async def all_gather_object_async(self, value: Any, timeout: float | None = None) -> list[Any]:
        """As `all_gather_object`, for asyncio."""
        return await beside_the_loop(lambda: self.all_gather_object(value, timeout))

    async def all_to_all_object_async(self, values: Sequence[Any], timeout: float | None = None) -> list[Any]:
        """As `all_to_all_object`, for asyncio."""
        return await beside_the_loop(lambda: self.all_to_all_object(values, timeout))

    async def split_async(self, colour: int | None, key: int = 0, timeout: float | None = None) -> "Team | None":
        """As `split`, for asyncio."""
        return await beside_the_loop(lambda: self.split(colour, key, timeout))

    async def shrink_async(self, timeout: float | None = None) -> "Team":
        """As `shrink`, for asyncio."""
        return await beside_the_loop(lambda: self.shrink(timeout))


def join(
    name: str | None = None, *, rank: int | None = None, size: int | None = None, timeout: float | None = None
) -> Team:
    """Joins a job, and gives the team of all its ranks. The rank leaves when its teams have been collected.

    What is not given comes from `pshm run`, `torchrun`, `mpirun` or `srun`. Started alone, a program is a job of one.
    """
    return Team(in_thread(lambda: _native.Team(name, rank, size, timeout)).result())


async def join_async(
    name: str | None = None, *, rank: int | None = None, size: int | None = None, timeout: float | None = None
) -> Team:
    """As `join`, for asyncio."""
    return await beside_the_loop(lambda: join(name, rank=rank, size=size, timeout=timeout))
