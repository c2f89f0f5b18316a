"""Nodes as a dask graph."""

from __future__ import annotations

import uuid
from collections import Counter
from collections.abc import Callable, Hashable
from functools import partial
from itertools import chain
from typing import TYPE_CHECKING, Any

from dask.task_spec import DataNode, List, Task, TaskRef

from dkernel import __version__
from dkernel.engine.nodes import (
    Call,
    Constant,
    External,
    Inline,
    Node,
    evaluate,
    is_held,
    is_node_list,
)
from dkernel.engine.workers import require_version
from dkernel.linalg.blas import one_blas_thread

if TYPE_CHECKING:
    from distributed import Client

#: A value that this many tasks read is worth a copy on each worker.
_SHARED = 8


def _perform(version: str, function: Callable, *arguments: Any) -> Any:
    require_version(__version__, version, "A worker")
    with one_blas_thread():
        return function(*arguments)


class _Whole(Task):
    """A task that dask leaves unfused, so that it keeps its name and the key it is held under."""

    block_fusion = True


class Graph:
    """Collects the tasks that some nodes need.

    Keys are new in each graph, so that no result is mistaken for that of a rewritten store.

    A `lasting` graph goes to the user, who may compute it after the cluster has lost a worker or
    has closed. So it has every task that it needs. Those whose values the cluster holds keep
    their keys, and the scheduler skips them for as long as it still does.
    """

    def __init__(self, client: Client | None = None, lasting: bool = False) -> None:
        self.token = uuid.uuid4().hex
        self.tasks: dict[Hashable, object] = {}
        #: The key of each node that is a task of its own.
        self.keys: dict[Node, Hashable] = {}
        self._client = client
        self._lasting = lasting
        #: Other graphs by their identity: the user's, and those that made what the cluster holds.
        self._externals: dict[int, dict] = {}
        self._earlier: dict[int, dict] = {}
        self._needs_scattered = False
        self._converted: dict[int, tuple[Any, Any]] = {}

    def key(self, node: Node, key: Hashable = None) -> Hashable:
        """Add a node as a task, if it is not one yet; under `key`, if that is given."""
        if node not in self.keys:
            name = node.name if isinstance(node, Call) else "input"
            key = self.keys[node] = key or (f"{name}-{self.token}", len(self.keys))
            if self._borrows(node) or isinstance(node, External):
                self.tasks[key] = _Whole(key, _same, self._argument(node))
            elif isinstance(node, Inline):
                arguments = map(self._argument, node.arguments)
                self.tasks[key] = _Whole(key, _perform, __version__, node.function, *arguments)
            elif isinstance(node, Constant):
                self.tasks[key] = DataNode(key, node.value)
        return self.keys[node]

    def _borrows(self, node: Node) -> bool:
        return is_held(node, self._client) and not (self._lasting and node.lineage is None)

    def _argument(self, value: Any) -> Any:
        if not (isinstance(value, Node) or is_node_list(value)):
            return value
        if id(value) not in self._converted:  # Thousands of tasks may read the same blocks.
            self._converted[id(value)] = value, self._convert(value)
        return self._converted[id(value)][1]

    def _convert(self, value: Node | list[Node]) -> Any:
        if isinstance(value, list):
            return List(*map(self._argument, value))
        if self._borrows(value):
            self._earlier |= value.lineage or {}
            self._needs_scattered |= value.lineage is None
            return TaskRef(value.future.key)
        if isinstance(value, External):
            self._externals[id(value.graph)] = value.graph
            return TaskRef(value.key)
        if isinstance(value, Call | Constant):
            return TaskRef(self.key(value))
        assert isinstance(value, Inline)
        return Task(None, value.function, *map(self._argument, value.arguments))

    def lineage(self) -> dict[int, dict] | None:
        """The graphs from which the scheduler can compute all this again without the client."""
        own = {id(self.tasks): self.tasks}
        return None if self._needs_scattered else self._earlier | self._externals | own

    def _queue_as_roots(self) -> None:
        """Let any free worker take the tasks whose inputs are small, or are worth copying.

        Otherwise dask piles them on the worker that has those inputs, and is slow to even it out.
        It queues root tasks instead, and hands them out as workers fall idle. dask has no public
        way to mark one, so this sets its private `_data_producer`.
        """
        steps = [task for task in self.tasks.values() if isinstance(task, _Whole)]
        readers = Counter(chain.from_iterable(task.dependencies for task in steps))
        handy = {key for key, count in readers.items() if count >= _SHARED}
        handy.update(key for key, task in self.tasks.items() if isinstance(task, DataNode))
        handy.update(key for node, key in self.keys.items() if getattr(node, "name", "") == "read")
        for task in steps:
            task._data_producer = task.dependencies <= handy

    def flat(self) -> dict[Hashable, object]:
        """Every task, the user's too."""
        if self._client or self._lasting:
            self._queue_as_roots()
        tasks = dict(self.tasks)
        for graph in (self._externals | (self._earlier if self._lasting else {})).values():
            tasks.update(graph)
        return tasks


class LocalGraph(Graph):
    """For threads, to which nothing travels. Dask is shown only what depends on other tasks."""

    def __init__(self) -> None:
        super().__init__()
        self._plain: dict[Node, bool] = {}

    def _is_plain(self, value: Any) -> bool:
        if not isinstance(value, Node):
            return not is_node_list(value) or all(map(self._is_plain, value))
        if value not in self._plain:
            own = not isinstance(value, Call | External)
            arguments = value.arguments if isinstance(value, Inline) else ()
            self._plain[value] = own and all(map(self._is_plain, arguments))
        return self._plain[value]

    def _convert(self, value: Node | list[Node]) -> Any:
        if self._is_plain(value):
            return Task(None, partial(evaluate, value, {}))
        return super()._convert(value)


def _same(value: object) -> object:
    return value
