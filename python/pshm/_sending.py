"""What publishers, clients, answers and queues have in common."""

from collections.abc import Callable, Sequence
from typing import Any, Protocol, Self, TypeVar

from . import _arrays, _native
from ._encoding import Parcel, encode

Sent = TypeVar("Sent", covariant=True)


class Outlet(Protocol[Sent]):
    def send(self, data: Any, timeout: float | None) -> Sent: ...
    def loan(self, len: int, timeout: float | None) -> _native.Loan: ...
    def publish(self, loan: _native.Loan) -> Sent: ...


def send(outlet: Outlet[Sent], encoded: Any, timeout: float | None) -> Sent:
    if type(encoded) is not Parcel:
        return outlet.send(encoded, timeout)
    loan = outlet.loan(encoded.size, timeout)
    encoded.write(memoryview(loan.view()))
    return _publish(outlet, loan, timeout)


def _publish(outlet: Outlet[Sent], loan: _native.Loan, timeout: float | None) -> Sent:
    try:
        return outlet.publish(loan)
    except BufferError:
        return outlet.send(loan.view(), timeout)


class Loan:
    """An array in shared memory, to fill in place. It starts with old bytes.

    As a context manager it is published at the end, unless an exception ends the block. If any reference to the
    array is left by then, a copy is published, so that nothing can change what a receiver sees.
    """

    array: Any
    """A NumPy array, or a tensor. It is `None` once the loan is published."""

    def __init__(
        self,
        outlet: Outlet[Any],
        is_raw: bool,
        shape: int | Sequence[int],
        dtype: Any,
        timeout: float | None,
        wrap: Callable[[Any], Any] = lambda sent: sent,
    ) -> None:
        arrays: list[Any] = []
        part = _arrays.blank(shape, dtype, arrays.append)
        parcel = None if is_raw else encode(part)
        self._loan = outlet.loan(parcel.size if isinstance(parcel, Parcel) else part.size, timeout)
        if isinstance(parcel, Parcel):
            parcel.write(memoryview(self._loan.view()))
        self.array = arrays.pop() if arrays else part.rebuild(memoryview(self._loan.view()), *part.arguments)
        self._outlet, self._timeout, self._wrap = outlet, timeout, wrap

    def publish(self) -> Any:
        """Sends it. A client's gives its `Call`."""
        if self.array is None:
            raise ValueError("the loan has been published or given back")
        return self._wrap(_publish(self._outlet, self._take(), self._timeout))

    def _take(self) -> _native.Loan:
        self.array = None
        loan = self._loan
        del self._loan
        return loan

    def __enter__(self) -> Self:
        return self

    def __exit__(self, kind: type[BaseException] | None, *_: object) -> None:
        if self.array is not None:
            self._take() if kind else self.publish()
