"""Results whose best plan needs passes of its own, and so is made only once they are read."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any

import numpy as np

from dkernel.engine.cache import Cache
from dkernel.engine.executor import active_client, run_locally
from dkernel.engine.nodes import Node
from dkernel.engine.rows import Rows

_WITHOUT_PASSES = ContextVar("without_passes", default=False)


@contextmanager
def for_dask() -> Iterator[None]:
    """Start no pass on a cluster: dask may only be looking, or hold a lock that passes need."""
    token = _WITHOUT_PASSES.set(active_client() is not None)
    try:
        yield
    finally:
        _WITHOUT_PASSES.reset(token)


class _DeferredRows(Rows):
    def __init__(
        self,
        make: Callable[[], list[Rows]],
        plain: Callable[[], list[Rows]],
        made: Cache,
        member: int,
        shape: tuple[int, ...],
        dtype: np.dtype,
        **fields: Any,
    ) -> None:
        super().__init__(shape, dtype, cheap=False, **fields)
        self.make = make
        self.plain = plain
        self.made = made
        self.member = member

    def window(self, start: int, stop: int, shared: bool = True) -> Node:
        if _WITHOUT_PASSES.get():
            with run_locally():
                results = self.made.get("plain", self.plain)
        else:
            results = self.made.get("results", self.make, getattr(active_client(), "id", None))
        return results[self.member].window(start, stop, shared)


def deferred(
    make: Callable[[], list[Rows]],
    plain: Callable[[], list[Rows]],
    likes: Sequence[np.ndarray],
    count: int,
    unit: int,
    recipe: object,
    **fields: Any,
) -> list[Rows]:
    """What `make` will give: so many rows of each of `likes`, best read `unit` at a time.

    `plain` gives the same by a plan that needs no pass.
    """
    made = Cache()
    if active_client():  # Even this plan asks the client, which dask's lock may later hold up.
        made.put("plain", plain())
    fields |= {"unit": unit, "part": unit}
    return [
        _DeferredRows(
            make,
            plain,
            made,
            member,
            (count, *each.shape[1:]),
            each.dtype,
            recipe=(recipe, member),
            **fields,
        )
        for member, each in enumerate(likes)
    ]
