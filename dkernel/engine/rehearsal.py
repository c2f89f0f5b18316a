"""A dry run: the real code, with every plan recorded as the engine makes it.

Passes that cost about as much as reading their input are run. Costlier ones are planned in full,
but run on a few rows, whose results stand in for all. The first write ends the rehearsal.
"""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from dataclasses import dataclass, field

from dkernel.engine import limits
from dkernel.engine.nodes import Call, Node, ancestors
from dkernel.engine.resources import resident_memory

#: The rows that a costly pass is run on.
REHEARSED_ROWS = 2048
#: A pass is costly from so many multiply-adds for each byte that it reads: 40 times a copy's.
_COSTLY = 50


@dataclass
class Pass:
    """All the runs of one name."""

    name: str
    runs: int = 0
    tasks: int = 0
    #: The most that one task holds, and the most tasks in one run.
    task_bytes: float = 0
    widest: int = 0


@dataclass
class Plan:
    passes: dict[str, Pass] = field(default_factory=dict)
    #: The most memory that the process held between passes.
    resident_bytes: int = 0
    #: What the real run would keep in memory, and the rehearsal did not.
    kept_bytes: float = 0
    #: None if nothing would be written.
    output_bytes: float | None = None
    muted: bool = False


class _Ended(BaseException):
    """No handler of errors may take it for one."""


_plan: ContextVar[Plan | None] = ContextVar("plan", default=None)


@contextmanager
def rehearse() -> Iterator[Plan]:
    token = _plan.set(plan := Plan())
    try:
        with suppress(_Ended):
            yield plan
    finally:
        _plan.reset(token)


def rehearsing() -> bool:
    return _plan.get() is not None


def is_costly(count: int, work: float, held: float) -> bool:
    """Whether this is a rehearsal, which should not spend `work` on each of so many rows."""
    long = count > REHEARSED_ROWS and count * work > limits.CLUSTER_WORK
    return long and work > _COSTLY * held and rehearsing()


def record(nodes: Sequence[Node]) -> None:
    """Note a run of the nodes, if this is a rehearsal."""
    plan = _plan.get()
    if plan is None or plan.muted:
        return
    plan.resident_bytes = max(plan.resident_bytes, resident_memory())
    calls = [node for node in ancestors(nodes) if isinstance(node, Call)]
    if working := [call for call in calls if call.work]:
        name = max(working, key=lambda call: call.work).name
        entry = plan.passes.setdefault(name, Pass(name))
        entry.runs += 1
        entry.tasks += len(calls)
        entry.widest = max(entry.widest, len(working))
        entry.task_bytes = max(entry.task_bytes, *(call.nbytes for call in calls))


@contextmanager
def instead_of(nodes: Sequence[Node], kept_bytes: float = 0) -> Iterator[None]:
    """Record the nodes, and not the work in the block, which stands in for them."""
    plan = _plan.get()
    assert plan is not None
    record(nodes)
    plan.kept_bytes = max(plan.kept_bytes, kept_bytes)
    muted = plan.muted
    plan.muted = True
    try:
        yield
    finally:
        plan.muted = muted


def end_before(nodes: Sequence[Node] = (), output_bytes: float | None = None) -> None:
    """If this is a rehearsal, record its last pass and leave it."""
    if plan := _plan.get():
        record(nodes)
        plan.output_bytes = output_bytes
        raise _Ended
