"""Nodes as a dask graph."""

import uuid
from collections.abc import Callable
from typing import Any

from dask.highlevelgraph import HighLevelGraph, MaterializedLayer
from dask.task_spec import Alias, DataNode, List, Task, TaskRef

from dkernel.engine.blas import one_blas_thread
from dkernel.engine.nodes import Call, Constant, External, Inline, Node, is_held, is_node_list


def _perform(function: Callable, *arguments: Any) -> Any:
    with one_blas_thread():
        return function(*arguments)


class Graph:
    """Collects the tasks that some nodes need.

    Keys are new in each graph, so that no result is mistaken for that of a rewritten store.
    """

    def __init__(self, client: Any = None, scattered: bool = False) -> None:
        self.token = uuid.uuid4().hex
        self.tasks: dict[Any, Any] = {}
        #: The key of each node that is a task of its own.
        self.keys: dict[Node, Any] = {}
        self._client, self._scattered = client, scattered
        self._externals: dict[int, Any] = {}

    def key(self, node: Node) -> Any:
        """Add a node as a task, if it is not one yet."""
        if node not in self.keys:
            name = node.name if isinstance(node, Call) else "input"
            key = self.keys[node] = (f"{name}-{self.token}", len(self.keys))
            if self._on_cluster(node) or isinstance(node, External):
                self.tasks[key] = Task(key, _same, self._argument(node))
            elif isinstance(node, Inline):
                self.tasks[key] = Task(key, _perform, node.function, *self._arguments(node))
            elif isinstance(node, Constant):
                self.tasks[key] = DataNode(key, node.value)
        return self.keys[node]

    def alias(self, key: Any, node: Node) -> None:
        self.tasks[key] = Alias(key, self.key(node))

    def _on_cluster(self, node: Node) -> bool:
        # Scattered data cannot be made again, so only a caller that can resend it relies on it.
        usable = self._scattered or not isinstance(node, Constant)
        return usable and is_held(node) and node.future.client is self._client

    def _arguments(self, node: Inline) -> list[Any]:
        return [self._argument(argument) for argument in node.arguments]

    def _argument(self, value: Any) -> Any:
        if is_node_list(value):
            return List(*map(self._argument, value))
        if not isinstance(value, Node):
            return value
        if self._on_cluster(value):
            return value.future
        if isinstance(value, External):
            self._externals[id(value.graph)] = value.graph
            return TaskRef(value.key)
        if isinstance(value, Call | Constant):
            return TaskRef(self.key(value))
        assert isinstance(value, Inline)
        return Task(None, value.function, *self._arguments(value))

    def flat(self) -> dict[Any, Any]:
        """Every task, the user's too."""
        tasks = dict(self.tasks)
        for graph in self._externals.values():
            tasks.update(graph)
        return tasks

    def layered(self, name: str) -> HighLevelGraph:
        return HighLevelGraph({name: MaterializedLayer(self.flat())}, {name: set()})


def _same(value: Any) -> Any:
    return value
