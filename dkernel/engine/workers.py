"""Whether a cluster can run dkernel's tasks, asked before it is sent any that it cannot load."""

from __future__ import annotations

import pkgutil
import uuid
from typing import TYPE_CHECKING
from weakref import WeakKeyDictionary

from dkernel import __version__
from dkernel.errors import InputError

if TYPE_CHECKING:
    from distributed import Client

#: The standard library answers this, so a process can do so without dkernel.
_QUESTION = pkgutil.resolve_name, "dkernel:__version__"
_REMEDY = f"Install dkernel {__version__} for the scheduler and every worker, and restart them."

_approved: WeakKeyDictionary[Client, set[str]] = WeakKeyDictionary()


class ClusterError(InputError):
    """The cluster cannot do the work. Nothing is wrong with the data."""


def require_version(version: str, needed: str, who: str) -> None:
    if version != needed:
        raise ClusterError(
            f"{who} has dkernel {version}, and the client has {needed}. Install one version for "
            "the client, the scheduler and every worker, and restart them."
        )


def _judge(who: str, answer: object) -> None:
    if isinstance(answer, ImportError | AttributeError):
        raise ClusterError(f"{who} cannot import dkernel ({answer}). {_REMEDY}") from None
    if isinstance(answer, str):  # Any other error says only that the process could not be asked.
        require_version(answer, __version__, who)


def check_newcomers(client: Client) -> bool:
    """Check the processes that have joined since the last call, and say if there is a worker."""
    if client not in _approved:
        try:
            answer = client.run_on_scheduler(*_QUESTION)
        except (ImportError, AttributeError, ValueError) as error:
            answer = error
        _judge(f"The scheduler at {client.scheduler.address}", answer)
        _approved[client] = set()
    workers = set(client.nthreads())
    if new := sorted(workers - _approved[client]):
        for address, answer in client.run(*_QUESTION, workers=new, on_error="return").items():
            _judge(f"The worker at {address}", answer)
    _approved[client] = workers
    return bool(workers)


def await_workers(client: Client) -> None:
    """A batch system may take any time to start the first worker, or to replace the last.

    The wait is for a task, since an adaptive cluster starts no worker without one.
    """
    while not check_newcomers(client):
        client.submit(int, key=f"await-workers-{uuid.uuid4().hex}").result()
