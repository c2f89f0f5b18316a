"""What users see of a matrix: the types in its signatures, and only its public members."""

from abc import ABCMeta
from typing import TYPE_CHECKING, Any, ClassVar, TypeAlias

if TYPE_CHECKING:
    import os

    import dask.array as da
    import numpy as np
    from numpy.typing import ArrayLike
    from scipy.sparse import sparray

    from dkernel.storage import Location

Path: TypeAlias = "str | os.PathLike[str] | Location"
#: DataFrames, and zarr, h5py and xarray arrays, are array-like too.
Data: TypeAlias = "ArrayLike | da.Array | sparray | Path"
Result: TypeAlias = "np.ndarray | da.Array"
StorageOptions: TypeAlias = dict[str, Any] | None

_BOOKKEEPING = {"__abstractmethods__", "__annotations__", "__dir__", "__getstate__"}


def _shown(names: list[str], public: tuple[str, ...]) -> list[str]:
    special = {name for name in names if name.startswith("__")} - _BOOKKEEPING
    return [name for name in names if name in public or name in special]


class _PublicType(ABCMeta):
    _public: tuple[str, ...]

    def __dir__(cls) -> list[str]:
        return _shown(list(super().__dir__()), cls._public)


class Public(metaclass=_PublicType):
    """Keeps what only the algorithms call out of help() and of tab completion."""

    _public: ClassVar[tuple[str, ...]] = ()

    def __dir__(self) -> list[str]:
        return _shown(list(super().__dir__()), self._public)
