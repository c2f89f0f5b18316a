"""A saved index as a command's DATA, with what its table was: columns, scaling, ids and unit."""

from dataclasses import replace
from typing import Any

import numpy as np

from dkernel import storage
from dkernel.cli.inputs import describe_table, open_queries
from dkernel.cli.options import Job, Reading
from dkernel.cli.places import Unit, on_the_globe
from dkernel.cli.report import Report
from dkernel.engine.rows import Positions, StoredRows
from dkernel.engine.write import Target
from dkernel.neighbors.search import Searcher
from dkernel.neighbors.store import KIND, open_index, save_index
from dkernel.tables.formats import is_sample, is_store
from dkernel.tables.scaling import Scaling
from dkernel.tables.source import position_names
from dkernel.tables.table import Table

_FIELDS = "columns", "label", "id", "dropped", "header", "named", "positions"


def save_table_index(searcher: Searcher, table: Table, unit: Unit, target: Target) -> None:
    saved = {name: getattr(table, name) for name in _FIELDS} | {"unit": list(unit)}
    if scaling := table.scaling:
        saved["scaling"] = [scaling.method, scaling.offset.tolist(), scaling.spread.tolist()]
    vectors = {} if isinstance(table.rows, Positions) else {"rows": table.rows}
    if table.ids is not None:
        vectors["ids"] = table.ids
    save_index(searcher, target, {"table": saved}, vectors)


def find_index(data: str, job: Job) -> storage.Store | None:
    if is_sample(data) or not is_store(location := storage.Location.of(data, job.storage_options)):
        return None
    found = storage.find(storage.files_at(location))
    first = next(iter(found.values()), None) if isinstance(found, dict) else None
    return storage.open_store(location) if first and first.kind == KIND else None


def _table(store: storage.Store, searcher: Searcher) -> Table:
    """An index that the library saved has at most the names of its features."""
    count, width = searcher.points.shape
    names = store.attrs.get("feature_names")
    columns = names or position_names(width)
    fields: dict[str, Any] = dict(
        zip(_FIELDS, (columns, None, None, 0, columns, bool(names), [*range(width)]), strict=True)
    )
    saved = store.attrs.get("table", {})
    fields |= {name: saved[name] for name in _FIELDS if name in saved}
    if scaling := saved.get("scaling"):
        fields["scaling"] = Scaling(scaling[0], *map(np.array, scaling[1:]))
    vectors = {
        name: StoredRows(store.arrays[name]) for name in ("rows", "ids") if name in store.arrays
    }
    return Table(
        X=searcher.points,
        rows=vectors.get("rows", Positions(count)),
        y=None,
        ids=vectors.get("ids"),
        place=str(store.location),
        origins=searcher.points.origins,
        **fields,
    )


def open_indexed(
    report: Report,
    store: storage.Store,
    queries: str | None,
    recall: float,
    reading: Reading,
    job: Job,
) -> tuple[Searcher, Table, Table | None, Unit]:
    """The index, its table, the queries in the same form, and the unit of their distances."""
    searcher = open_index(store, recall)
    table = _table(store, searcher)
    unit = Unit(*store.attrs.get("table", {}).get("unit", ()))
    describe_table(report, replace(table, label=None))
    others = open_queries(report, queries, table, reading, job)
    if others:
        angles = (
            None if searcher.metric.name != "haversine" else "degrees" if unit.suffix else "radians"
        )
        others = on_the_globe(report, searcher.metric.name, others, None, angles)[0]
    return searcher, table, others, unit
