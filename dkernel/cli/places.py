"""Latitudes and longitudes as commands take them: found by name, and in degrees."""

from __future__ import annotations

import re
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING, Annotated, Literal, NamedTuple

from typer import Option

from dkernel.errors import InputError

if TYPE_CHECKING:
    import numpy as np

    from dkernel.cli.report import Report
    from dkernel.tables.table import Table

Angles = Annotated[
    Literal["degrees", "radians"] | None,
    Option(help="The unit of haversine's columns, if their values leave it in doubt."),
]

#: The mean radius of the WGS 84 ellipsoid.
EARTH_KM = 6371.0088
_NAMES = {
    "latitude": re.compile(r"(?<![a-z])lat(itude)?(?![a-z])"),
    "longitude": re.compile(r"(?<![a-z])(lng|lon|long|longitude)(?![a-z])"),
}
_WORD_START = re.compile(r"(?<=[a-z])(?=[A-Z])")


class Unit(NamedTuple):
    """How a command shows the metric's distances."""

    #: What a distance of 1 becomes: for degrees, the kilometres in a radian.
    factor: float = 1.0
    #: For a report: empty, or a space and the unit's name.
    suffix: str = ""
    #: What the figures are, and the same for one of them.
    plural: str = "distances"
    singular: str = "distance"


def _named(table: Table) -> list[list[int]]:
    """The features that are named like a latitude, and those named like a longitude."""
    words = [_WORD_START.sub(" ", name).lower() for name in table.columns]
    return [[at for at, name in enumerate(words) if each.search(name)] for each in _NAMES.values()]


def is_latitude_first(table: Table) -> bool:
    return _named(table) == [[0], [1]]


def _columns(table: Table) -> list[int]:
    """Where the latitude and the longitude stand among the features."""
    from dkernel.tables.messages import listed

    latitudes, longitudes = _named(table)
    if len(latitudes) == len(longitudes) == 1 and latitudes != longitudes:
        return latitudes + longitudes
    if len(table.columns) == 2:
        return [1, 0] if latitudes == [1] or longitudes == [0] else [0, 1]
    raise InputError(
        f"--metric haversine needs one latitude and one longitude, but {table.place} has the "
        f"features {listed(table.columns)}. Name two lat and lon, or choose two with --features."
    )


def _extent(columns: list[int], block: np.ndarray) -> np.ndarray:
    return abs(block[:, columns]).max(axis=0)


def _in_radians(columns: list[int], factor: float, block: np.ndarray) -> np.ndarray:
    return block.take(columns, axis=1).astype(float) * factor


def _converted(table: Table, columns: list[int], factor: float) -> Table:
    from dkernel.engine.rows import ArrayRows, like, view_rows

    convert = partial(_in_radians, columns, factor)
    if table.X.array is None:
        points = view_rows(convert, table.X, like=like(float, 2))
    else:
        points = ArrayRows(convert(table.X.array), origins=table.X.origins)
    names = [table.columns[at] for at in columns]
    table = replace(table, X=points.replace(checked=True), columns=names)
    if set(names) <= set(table.header):  # and so not the items of a list
        table = replace(table, positions=list(map(table.header.index, names)), codings={})
    return table


def on_the_globe(
    report: Report, metric: str, table: Table, others: Table | None, angles: str | None
) -> tuple[Table, Table | None, Unit]:
    """For haversine, DATA and the queries as (latitude, longitude) in radians. Else as they are."""
    import numpy as np

    from dkernel.engine.passes import reduce_rows

    if metric != "haversine":
        if angles:
            raise InputError("--angles belongs to another metric. Add --metric haversine.")
        return table, others, Unit()
    if table.X.sparse:
        raise InputError("--metric haversine needs dense columns of latitudes and longitudes.")
    columns = _columns(table)
    extents = [
        reduce_rows("check", partial(_extent, columns), each.X, merge=np.maximum)
        for each in filter(None, [table, others])
    ]
    extent = np.max(extents, axis=0)
    if not angles and extent.max() <= 2 * np.pi + 1e-6:
        raise InputError(
            "All these latitudes and longitudes lie within ±2π, so they could be degrees or "
            "radians. Give --angles degrees or --angles radians."
        )
    angles = angles or "degrees"
    names = [table.columns[at] for at in columns]
    turn = 360 if angles == "degrees" else 2 * np.pi
    for role, name, size, most in zip(_NAMES, names, extent, (turn / 4, turn), strict=True):
        if size > most + 1e-6:
            raise InputError(
                f"The {role} {name!r} reaches {size:.6g}, but in {angles} it cannot pass "
                f"{most:.4g}. Check --angles, and name the columns lat and lon or put the latitude "
                "first."
            )
    report.say(
        f"  places: latitude {names[0]!r} and longitude {names[1]!r}, in {angles}",
        latitude=names[0],
        longitude=names[1],
        angles=angles,
    )
    factor = 2 * np.pi / turn
    unit = Unit(EARTH_KM, " km") if angles == "degrees" else Unit()
    return _converted(table, columns, factor), others and _converted(others, columns, factor), unit
