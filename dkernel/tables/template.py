"""How a table's columns became its features: all that queries are matched to."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field, fields
from typing import Any

import numpy as np

from dkernel.tables.codings import Coding, codings_from_json, codings_to_json, feature_names
from dkernel.tables.scaling import Scaling

_PLAIN = "label", "id", "header", "named", "positions"


@dataclass(repr=False, eq=False, kw_only=True)
class Template:
    """A `Table` without its rows, which describes each field."""

    columns: list[str]
    label: str | None = None
    id: str | None = None
    scaling: Scaling | None = None
    place: str
    header: list[str]
    named: bool
    positions: list[int]
    codings: dict[int, Coding] = field(default_factory=dict)

    @staticmethod
    def of_numbers(names: list[str], place: str, named: bool = True) -> Template:
        """For features that are the columns themselves."""
        positions = list(range(len(names)))
        return Template(columns=names, place=place, header=names, named=named, positions=positions)

    @property
    def sources(self) -> list[str]:
        """The names of the columns that the features come from."""
        return [self.header[at] for at in self.positions]

    def template(self) -> Template:
        return Template(**{each.name: getattr(self, each.name) for each in fields(Template)})

    def to_json(self) -> dict[str, Any]:
        saved = {name: getattr(self, name) for name in _PLAIN}
        saved["codings"] = codings_to_json(self.codings)
        if scaling := self.scaling:
            saved["scaling"] = [scaling.method, scaling.offset.tolist(), scaling.spread.tolist()]
        return saved

    @staticmethod
    def from_json(saved: Mapping[str, Any], place: str) -> Template:
        codings = codings_from_json(saved.get("codings", {}))
        scaling = saved.get("scaling")
        return Template(
            columns=feature_names(saved["header"], saved["positions"], codings),
            scaling=Scaling(scaling[0], *map(np.array, scaling[1:])) if scaling else None,
            place=place,
            codings=codings,
            **{name: saved[name] for name in _PLAIN},
        )
