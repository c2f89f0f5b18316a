"""A saved index as a command's DATA, with what its table was: columns, scaling, ids and unit."""

from dataclasses import replace

from dkernel import storage
from dkernel.cli.inputs import describe_table, open_queries
from dkernel.cli.options import Job, Reading
from dkernel.cli.places import Unit, on_the_globe
from dkernel.cli.report import Report
from dkernel.engine.rows import Positions, StoredRows
from dkernel.engine.write import Target
from dkernel.neighbors.search import Searcher
from dkernel.neighbors.store import KIND, open_index, save_index
from dkernel.tables.formats import has_place, is_store
from dkernel.tables.source import position_names
from dkernel.tables.table import Table
from dkernel.tables.template import Template


def save_table_index(searcher: Searcher, table: Table, unit: Unit, target: Target) -> None:
    saved = table.to_json() | {"dropped": table.dropped, "unit": list(unit)}
    vectors = {} if isinstance(table.rows, Positions) else {"rows": table.rows}
    if table.ids is not None:
        vectors["ids"] = table.ids
    save_index(searcher, target, {"table": saved}, vectors)


def find_index(data: str, job: Job) -> storage.Store | None:
    if not has_place(data) or not is_store(
        location := storage.Location.of(data, job.storage_options)
    ):
        return None
    return storage.open_store(location) if storage.kind_at(location) == KIND else None


def _table(store: storage.Store, searcher: Searcher) -> Table:
    """An index that the library saved from an array has at most the names of its features."""
    count, width = searcher.points.shape
    names = store.attrs.get("feature_names")
    place = str(store.location)
    if saved := store.attrs.get("table", {}):
        template = Template.from_json(saved, place)
    else:
        template = Template.of_numbers(names or position_names(width), place, bool(names))
    vectors = {
        name: StoredRows(store.arrays[name]) for name in ("rows", "ids") if name in store.arrays
    }
    return Table(
        X=searcher.points,
        rows=vectors.get("rows", Positions(count)),
        y=None,
        ids=vectors.get("ids"),
        dropped=saved.get("dropped", 0),
        origins=searcher.points.origins,
        **vars(template),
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
