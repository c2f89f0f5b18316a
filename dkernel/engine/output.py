"""Results in the form that a user gets: arrays, or lazy dask arrays."""

from typing import Any

from dkernel.engine.results import collect
from dkernel.engine.rows import Rows


def to_output(name: str, *results: Rows, lazy: bool | None = None) -> list[Any]:
    """Dask arrays if the results are for stored or dask rows, and otherwise NumPy arrays."""
    if not (results[0].lazy if lazy is None else lazy):
        return collect(name, *results)
    from dkernel.engine.lazy import to_dask  # dask.array is slow to load

    return to_dask(name, *results)
