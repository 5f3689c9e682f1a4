"""Shared-memory queues, channels and collectives for the processes of one Linux machine.

The manual is docs/languages/python.md. `pshm.torch` has a data loader and a backend for `torch.distributed`.
"""

from ._channels import Receiver, Sample, Sender, Topic, WorkQueue
from ._errors import PeerError
from ._job import Message, Operation, Team, join, join_async
from ._queue import Queue
from ._sending import Loan
from ._services import Call, Client, Request, Server, Service
from ._store import Lock, Store, Tokens

__all__ = [
    "Call",
    "Client",
    "Loan",
    "Lock",
    "Message",
    "Operation",
    "PeerError",
    "Queue",
    "Receiver",
    "Request",
    "Sample",
    "Sender",
    "Server",
    "Service",
    "Store",
    "Team",
    "Tokens",
    "Topic",
    "WorkQueue",
    "join",
    "join_async",
]
