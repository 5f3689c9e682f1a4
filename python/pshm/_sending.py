"""What publishers, clients, answers and queues have in common."""

from collections.abc import Callable, Sequence
from typing import Any, Protocol, Self, TypeVar

from . import _arrays, _forks, _gpu, _native
from ._encoding import Parcel, encode
from ._format import Format

Sent = TypeVar("Sent", covariant=True)


class Outlet(Protocol[Sent]):
    def send(self, data: Any, timeout: float | None) -> Sent: ...
    def loan(self, len: int, timeout: float | None) -> _native.Loan: ...
    def loan_gpu(self, len: int, timeout: float | None) -> _native.Loan: ...
    def publish(self, loan: _native.Loan) -> Sent: ...


def send(outlet: Outlet[Sent], format: Format, encoded: Any, timeout: float | None) -> Sent:
    if type(encoded) is _gpu.OnGpu:
        source = encoded.array
        lent = Loan(outlet, format, source.shape, source.dtype, timeout)
        lent.array[...] = source.detach() if _arrays.is_of_torch(source) else source
        return outlet.publish(lent._take())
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
    array is left by then, a copy is published, so that nothing can change what a receiver sees. On a GPU that
    raises `BufferError` instead.
    """

    array: Any
    """A tensor, or else an array of NumPy's, or of CuPy's on a GPU. It is `None` once the loan is published."""

    def __init__(
        self,
        outlet: Outlet[Any],
        format: Format,
        shape: int | Sequence[int],
        dtype: Any,
        timeout: float | None,
        wrap: Callable[[Any], Any] = lambda sent: sent,
    ) -> None:
        self._outlet, self._timeout, self._wrap, self._is_on_gpu = outlet, timeout, wrap, format.gpu_end is not None
        if format.gpu_end:
            layout, size = _gpu.Layout.of(shape, dtype)
            self._loan = outlet.loan_gpu(size, timeout)
            self.array = _gpu.lend(self._loan, format.gpu_end, layout)
            return
        arrays: list[Any] = []
        part = _arrays.blank(shape, dtype, arrays.append)
        parcel = None if format.is_raw else encode(part)
        self._loan = outlet.loan(parcel.size if isinstance(parcel, Parcel) else part.size, timeout)
        view = self._loan.view()
        # A forked child's reference counts as one that is left.
        _forks.watch(view)
        if isinstance(parcel, Parcel):
            parcel.write(memoryview(view))
        self.array = arrays.pop() if arrays else part.rebuild(memoryview(view), *part.arguments)

    def publish(self) -> Any:
        """Sends it. A client's gives its `Call`."""
        if self.array is None:
            raise ValueError("the loan has been published or given back")
        loan = self._take()
        return self._wrap(
            self._outlet.publish(loan) if self._is_on_gpu else _publish(self._outlet, loan, self._timeout)
        )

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
