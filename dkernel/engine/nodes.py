"""Work that is planned but not yet done, in terms that do not depend on who will do it."""

from __future__ import annotations

import dataclasses
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import partial, reduce
from typing import Any, Generic, TypeVar

T = TypeVar("T")

#: Partial results that one task merges: a power of two.
_FAN_IN = 4


class Node:
    """A value to come. As a call's arguments, nodes and lists of nodes stand for their values."""

    #: Where a cluster holds the value, once it has been sent or kept there.
    future: Any = None
    #: Whether any cluster that computes the value is to keep it.
    kept = False
    #: The dask graphs that made the kept value, unless they needed scattered data.
    lineage: dict[int, dict] | None = None

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"future": None, "lineage": None}


class Constant(Node):
    """A value that many tasks share, so that it travels to a worker once."""

    def __init__(self, value: Any) -> None:
        self.value = value


class External(Node):
    """A chunk of the user's dask collection, whose tasks are in `graph`."""

    def __init__(self, graph: Any, key: Any) -> None:
        self.graph = graph
        self.key = key


class Inline(Node):
    """A call that is made anew inside each task that needs it."""

    def __init__(self, function: Callable, *arguments: Any) -> None:
        self.function = function
        self.arguments = arguments


class Call(Inline):
    """A task that spends `work` multiply-adds and holds `nbytes`. A dashboard shows its name."""

    def __init__(
        self, name: str, function: Callable, *arguments: Any, work: float = 0, nbytes: float = 0
    ) -> None:
        super().__init__(function, *arguments)
        self.name = name
        self.work = work
        self.nbytes = nbytes


def is_node_list(value: Any) -> bool:
    return isinstance(value, list) and bool(value) and isinstance(value[0], Node)


def ancestors(
    nodes: Iterable[Node], seen: set[Node] | None = None, client: Any = None
) -> Iterator[Node]:
    """The nodes and all that they need, short of what the client's cluster already holds."""
    seen = set() if seen is None else seen
    waiting = list(nodes)
    while waiting:
        node = waiting.pop()
        if node not in seen:
            seen.add(node)
            yield node
            if isinstance(node, Inline) and not is_held(node, client):
                for argument in node.arguments:
                    if isinstance(argument, Node):
                        waiting.append(argument)
                    elif is_node_list(argument):
                        waiting.extend(argument)


def is_held(node: Node, client: Any) -> bool:
    """Whether the client's cluster has the node's value, or is computing it."""
    if node.future is None or node.future.client is not client:
        return False
    status = node.future.status
    return status in ("finished", "pending") or (status == "lost" and node.kept)


def evaluate(value: Any, known: dict[Node, Any]) -> Any:
    """Do the work here and now."""
    if is_node_list(value):
        return [evaluate(node, known) for node in value]
    if isinstance(value, Constant):
        return value.value
    if not isinstance(value, Inline):
        return value
    if value in known:
        return known[value]
    result = value.function(*(evaluate(argument, known) for argument in value.arguments))
    if isinstance(value, Call):
        known[value] = result
    return result


class PairwiseMerge(Generic[T]):
    """Merges values in a binary tree as they arrive, holding one for each level.

    Any aligned run of 2ᵏ values is a subtree, so it may as well be merged beforehand.
    """

    def __init__(self, merge: Callable[[T, T], T]) -> None:
        self._merge = merge
        self._subtrees: list[T] = []
        self._count = 0

    def add(self, value: T) -> None:
        self._count += 1
        carry = self._count
        while carry % 2 == 0:
            value = self._merge(self._subtrees.pop(), value)
            carry //= 2
        self._subtrees.append(value)

    def result(self) -> T:
        return reduce(lambda later, earlier: self._merge(earlier, later), self._subtrees[::-1])


def merge_tree(merge: Callable[[T, T], T], values: Iterable[T]) -> T:
    total = PairwiseMerge(merge)
    for value in values:
        total.add(value)
    return total.result()


def merge_down(
    name: str, merge: Callable | Node, parts: Sequence[Node], fan_in: int = _FAN_IN
) -> list[Node]:
    """The tasks of `merge_tree`, short of the last. `merge` must not change its arguments, since
    a task that a dying worker took with it is run again."""
    while len(parts) > fan_in:
        groups = (list(parts[at : at + fan_in]) for at in range(0, len(parts), fan_in))
        parts = [Call(f"{name}-merge", merge_tree, merge, group) for group in groups]
    return list(parts)


def merged(name: str, merge: Callable | Node, parts: Sequence[Node]) -> Node:
    """The node of all the parts' values, merged in a fixed order."""
    if len(parts) == 1:
        return parts[0]
    return Call(f"{name}-merge", merge_tree, merge, merge_down(name, merge, parts))


def contents(value: Any, leaves: tuple[type, ...] = ()) -> Iterator[Any]:
    """A value and all that it holds, through containers, partials, methods and dataclasses."""
    yield value
    parts: Iterable = ()
    if isinstance(value, tuple | list):
        parts = value
    elif isinstance(value, dict):
        parts = value.items()
    elif isinstance(value, partial):
        parts = value.func, value.args, value.keywords
    elif hasattr(value, "__func__"):
        parts = value.__func__, value.__self__
    elif dataclasses.is_dataclass(value) and not isinstance(value, (type, *leaves)):
        parts = (getattr(value, field.name) for field in dataclasses.fields(value))
    for part in parts:
        yield from contents(part, leaves)
