"""Packed values and missing cells, by the CF conventions as xarray writes them to zarr."""

from __future__ import annotations

import base64
import struct
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from dkernel.errors import InputError


@dataclass(frozen=True)
class Packing:
    """A value is ``stored × scale + offset``, or NaN where `stored` is one of `missing`.

    `meant` is the type of the stored bits, which ``_Unsigned`` can change.
    """

    scale: float
    offset: float
    missing: tuple[np.generic, ...]
    meant: np.dtype

    @classmethod
    def of(
        cls, attrs: Mapping[str, Any], dtype: np.dtype, v2_fill_value: object, place: str
    ) -> Packing | None:
        """The packing that an array's attributes describe; None if its values are as stored."""
        if dtype.kind not in "fiu":
            return None
        marks = [attrs.get("_FillValue"), *np.ravel(np.array(attrs.get("missing_value"), object))]
        # In version 2, xarray keeps _FillValue as zarr's fill value. In an array that is not
        # xarray's, that is an ordinary value, and 0 by default.
        if "_ARRAY_DIMENSIONS" in attrs:
            marks.append(v2_fill_value)
        meant = dtype
        if dtype.kind in "iu" and "_Unsigned" in attrs:
            kind = "u" if str(attrs["_Unsigned"]).lower() == "true" else "i"
            meant = np.dtype(f"{kind}{dtype.itemsize}")
        try:
            scale = _one_number(attrs.get("scale_factor", 1))
            offset = _one_number(attrs.get("add_offset", 0))
            numbers = [_mark(mark) for mark in marks if mark is not None]
        except (TypeError, ValueError, struct.error):
            raise InputError(
                f"Cannot unpack {place}: its attributes scale_factor, add_offset, _FillValue and "
                "missing_value must be numbers. Correct or remove them."
            ) from None
        missing = tuple(each for number in numbers for each in _stored_as(number, dtype, meant))
        packing = cls(scale, offset, missing, meant)
        return None if packing == cls(1, 0, (), dtype) else packing

    @property
    def dtype(self) -> np.dtype:
        """The type of the values: float64 if they are scaled, or are integers that may be NaN."""
        scaled = (self.scale, self.offset) != (1, 0)
        if scaled or (self.missing and self.meant.kind != "f"):
            return np.dtype(np.float64)
        return self.meant

    def unpack(self, stored: np.ndarray) -> np.ndarray:
        """The values of a block."""
        values = stored.astype(self.meant, copy=False).astype(self.dtype)
        # As floats, because xarray rounds a 64-bit integer's mark before it stores it.
        for mark in self.missing:
            values[values == self.dtype.type(mark)] = np.nan
        if (self.scale, self.offset) != (1, 0):
            values *= self.scale
            values += self.offset
        return values


def _one_number(value: object) -> float:
    return float(np.asarray(value).item())


def _mark(value: Any) -> int | float:
    """In version 3, xarray writes a float's _FillValue as the base64 of a little-endian double."""
    if isinstance(value, str) and value.endswith("="):
        return struct.unpack("<d", base64.b64decode(value))[0]
    return int(value) if isinstance(value, int | np.integer) else float(value)


def _stored_as(number: int | float, dtype: np.dtype, meant: np.dtype) -> list[np.generic]:
    """The value that a mark stands for, unless it is NaN already or cannot occur."""
    if dtype.kind == "f":
        with np.errstate(over="ignore"):
            return [] if np.isnan(number) else [dtype.type(number)]
    for each in (dtype, meant):
        if np.iinfo(each).min <= number <= np.iinfo(each).max and number == int(number):
            return [each.type(int(number)).astype(meant)]
    return []
