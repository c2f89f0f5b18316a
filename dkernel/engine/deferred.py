"""Results whose plan needs passes of its own, and so is made only once they are read."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from dkernel.engine.cache import Cache
from dkernel.engine.executor import active_client
from dkernel.engine.nodes import Node
from dkernel.engine.rows import Rows


class _DeferredRows(Rows):
    def __init__(
        self,
        make: Callable[[], list[Rows]],
        made: Cache,
        member: int,
        shape: tuple[int, ...],
        dtype: np.dtype,
        **fields: Any,
    ) -> None:
        super().__init__(shape, dtype, cheap=False, **fields)
        self.make = make
        self.made = made
        self.member = member

    def window(self, start: int, stop: int, shared: bool = True) -> Node:
        results = self.made.get("results", self.make, getattr(active_client(), "id", None))
        return results[self.member].window(start, stop, shared)


def deferred(
    make: Callable[[], list[Rows]],
    likes: Sequence[np.ndarray],
    count: int,
    unit: int,
    recipe: object,
    **fields: Any,
) -> list[Rows]:
    """What `make` will give: so many rows of each of `likes`, best read `unit` at a time."""
    made = Cache()
    fields |= {"unit": unit, "part": unit}
    return [
        _DeferredRows(
            make,
            made,
            member,
            (count, *each.shape[1:]),
            each.dtype,
            recipe=(recipe, member),
            **fields,
        )
        for member, each in enumerate(likes)
    ]
