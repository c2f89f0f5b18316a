"""The sweep: which rows meet which panels of queries, and in what order.

A group of panels walks down the rows' k-d tree, nearest side first, and leaves out every node that
its bound rules out. A plain sweep is the same walk over one leaf, without a bound.
"""

from typing import Any, NamedTuple

import numpy as np
from llvmlite import ir
from numba import types
from numba.extending import intrinsic

from dkernel.backend.compiling import in_place, inlined, trailing_zeros
from dkernel.backend.cpu.kdtree import CHILD, DEPTH, FEATURE, START, STOP, KDTree
from dkernel.backend.cpu.panels import pack
from dkernel.backend.cpu.program import bind
from dkernel.backend.cpu.tile import GRAIN, Formula, emit_reach
from dkernel.backend.cpu.vector import INDEX

#: Panels that walk together are the bits of one integer.
_LARGEST_GROUP = 62
#: The rows that a group of panels shares stay in the L2 cache.
_RUN_BYTES = 96 * 1024
#: A multiple of every run's length, and few enough rows for an accurate float32 sum.
LONGEST_RUN = 8 * GRAIN
#: Parts of a plain sweep whose queries are its first rows: all of it, the run of rows that holds
#: each panel's own, or the runs after that one.
WHOLE, DIAGONAL, BELOW = range(3)


class Route(NamedTuple):
    """What a walk needs, in the form that compiled code takes."""

    nodes: np.ndarray
    thresholds: np.ndarray
    #: The queries' boxed coordinates, in panels.
    outlines: np.ndarray
    #: The bound; empty in a plain sweep.
    reach: np.ndarray
    panels: int
    width: int
    group: int
    #: The most rows in one tile.
    run: int
    #: Room for the walk's stack, so one route serves one thread.
    stack: np.ndarray
    #: The node that each panel starts from, if not the first.
    roots: np.ndarray = np.empty(0, np.uint32)


def _run_length(formula: Formula) -> int:
    run = LONGEST_RUN
    while run > GRAIN and run * formula.features * formula.dtype.itemsize > _RUN_BYTES:
        run //= 2
    return run


def plain_route(formula: Formula, rows: int, queries: int) -> Route:
    """Every row meets every query."""
    return Route(
        np.array([[0, rows, 0, 0]], np.uint32),
        np.empty(0, formula.dtype),
        np.empty((0, 0, 0), formula.dtype),
        np.empty(0, np.int64),
        -(-queries // formula.width),
        formula.width,
        _LARGEST_GROUP,
        _run_length(formula),
        np.empty((2, 3), np.int64),
    )


def pruned_route(
    formula: Formula, tree: KDTree, queries: np.ndarray, arguments: dict[str, Any], group: int = 1
) -> Route:
    """Rows meet only the queries to which they matter. Adds its arrays to `arguments`."""
    outlines = pack(queries, formula.width, formula.boxed)
    arguments.update(boxes=tree.boxes, outlines=outlines)
    reach = bind(formula, arguments, emit_reach)
    stack = np.empty((DEPTH + 1, 3), np.int64)
    shape = len(outlines), formula.width, min(group, _LARGEST_GROUP), _run_length(formula)
    return Route(tree.nodes, tree.thresholds, outlines, reach, *shape, stack)


@intrinsic
def call(_: Any, function: Any, a: Any, b: Any, c: Any) -> Any:
    """Call what `program.bind` returned."""

    def emit(context: Any, builder: ir.IRBuilder, signature: Any, args: Any) -> ir.Value:
        data = context.make_array(function)(context, builder, args[0]).data
        kind = ir.FunctionType(INDEX, [data.type, INDEX, INDEX, INDEX])
        address = builder.inttoptr(builder.load(data), kind.as_pointer())
        return builder.call(address, [builder.gep(data, [INDEX(1)]), *args[1:]])

    return types.int64(function, types.int64, types.int64, types.int64), emit


@inlined
def _push(stack: np.ndarray, at: int, node: int, panels: int, done: int) -> None:
    stack[at, 0] = node
    stack[at, 1] = panels
    stack[at, 2] = done


@inlined
def begin(route: Route, first: int) -> int:
    """Put the root on the stack for the group that starts at panel `first`."""
    root = np.int64(route.roots[first]) if len(route.roots) else 0
    _push(route.stack, 0, root, (1 << min(route.group, route.panels - first)) - 1, 0)
    return 1


@inlined
def advance(route: Route, first: int, top: int) -> tuple[int, int, int, int]:
    """The next run of rows: (the stack's height, start, stop, a bit for each panel to visit it).

    No bit is set once the walk is over. The stack holds (node, panels, rows already visited).
    """
    nodes = route.nodes
    stack = route.stack
    while top:
        top -= 1
        node = stack[top, 0]
        live = stack[top, 1]
        done = stack[top, 2]
        pilot = 0
        lane = 0
        if len(route.reach) and not done:
            waiting = live
            while waiting:
                panel = trailing_zeros(waiting)
                waiting &= waiting - 1
                lanes = call(route.reach, node, 0, first + panel)
                if lanes:
                    pilot = first + panel
                    lane = trailing_zeros(lanes)
                else:
                    live ^= 1 << panel
            if not live:
                continue
        child = np.int64(nodes[node, CHILD])
        if nodes[node, START] == nodes[node, STOP]:
            continue
        if child == node:
            start = nodes[node, START] + done
            stop = min(start + route.run, np.int64(nodes[node, STOP]))
            _push(stack, top, node, live, done + route.run)
            return top + 1 if stop < nodes[node, STOP] else top, start, stop, live
        above = route.outlines[pilot, nodes[node, FEATURE], lane] > route.thresholds[node]
        _push(stack, top, child if above else child + 1, live, 0)
        _push(stack, top + 1, child + 1 if above else child, live, 0)
        top += 2
    return 0, 0, 0, 0


@in_place
def sweep(route: Route, tile: np.ndarray, chosen: np.ndarray, part: int) -> None:
    """Run a bound tile along a part of a route, on the `chosen` panels."""
    for first in range(0, route.panels, route.group):
        top, start, stop, live = advance(route, first, begin(route, first))
        while live:
            while live:
                panel = first + trailing_zeros(live)
                live &= live - 1
                own = panel * route.width
                place = BELOW if own < start else DIAGONAL if own < stop else WHOLE
                if chosen[panel] and part in (WHOLE, place):
                    call(tile, start, stop, panel)
            top, start, stop, live = advance(route, first, top)
