"""Keeps received arrays intact for forked children.

A child shares its parent's samples but cannot hold them. So the parent keeps those that were in use at a fork,
until the child and its own children have all ended or called `exec`.
"""

import os
import select
import threading
import weakref

from ._native import View

_in_use: weakref.WeakSet[View] = weakref.WeakSet()
_forking = threading.local()

watch = _in_use.add


def _before_fork() -> None:
    # Listing the references themselves is one step, which no other thread can disturb.
    views = [view for reference in list(_in_use.data) if (view := reference())]  # type: ignore[attr-defined]
    _forking.kept = (views, *os.pipe()) if views else None


def _in_parent() -> None:
    kept, _forking.kept = getattr(_forking, "kept", None), None
    if kept:
        views, reading, writing = kept
        os.close(writing)
        threading.Thread(target=_keep_until_closed, args=(views, reading), name="pshm-forks", daemon=True).start()


def _in_child() -> None:
    kept, _forking.kept = getattr(_forking, "kept", None), None
    _in_use.clear()
    if kept:
        os.close(kept[1])


def _keep_until_closed(views: list[View], pipe: int) -> None:
    closing = select.poll()
    closing.register(pipe)
    closing.poll()
    os.close(pipe)
    views.clear()


os.register_at_fork(before=_before_fork, after_in_parent=_in_parent, after_in_child=_in_child)
