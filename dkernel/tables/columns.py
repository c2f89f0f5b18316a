"""Which columns are the features, the label and the id."""

from numbers import Integral

from dkernel.errors import InputError
from dkernel.tables.cells import tidy
from dkernel.tables.messages import counted, listed
from dkernel.tables.source import ColumnRoles, ReadOptions, TableSource
from dkernel.tables.table import Table


def _key(name: str) -> str:
    return " ".join(tidy(name).casefold().split())


class _Names:
    """Finds columns by their exact name, or else in any case."""

    def __init__(self, names: list[str], place: str) -> None:
        self._place = place
        self._exact: dict[str, list[int]] = {}
        self._loose: dict[str, list[int]] = {}
        for at, name in enumerate(names):
            self._exact.setdefault(name, []).append(at)
            self._loose.setdefault(_key(name), []).append(at)

    def find(self, name: str | None) -> int | None:
        found = [] if name is None else self._exact.get(name) or self._loose.get(_key(name), [])
        if len(found) > 1:
            raise InputError(
                f"{self._place} has {len(found)} columns named {name!r}, at positions "
                f"{', '.join(map(str, found))}. Rename them, or choose one by its position."
            )
        return found[0] if found else None


def _position(source: TableSource, column: str | int, option: str) -> int:
    count = len(source.names)
    if isinstance(column, str):
        if (at := _Names(source.names, source.place).find(column)) is not None:
            return at
        if column.strip().removeprefix("-").isdecimal():
            column = int(column)
    if isinstance(column, Integral) and column is not True and -count <= int(column) < count:
        return int(column) % count
    names = f"a name ({listed(source.names, 20)}) or " if source.named else ""
    raise InputError(
        f"{source.place} has no column {column!r} for {option}. Give {names}a position from 0 to "
        f"{count - 1}, or from -1 for the last."
    )


def _is_own(column: str | int, name: str | None) -> bool:
    return name is not None and str(column).casefold() == name.casefold()


def _dropped(source: TableSource, options: ReadOptions) -> set[int]:
    own = source.own_label, source.own_id
    columns: list[str | int] = []
    for each in options.drop:
        if isinstance(each, str) and each not in source.names:
            columns += each.split(",")
        else:
            columns.append(each)
    columns = [each for each in columns if not any(_is_own(each, name) for name in own)]
    return {_position(source, column, "--drop") for column in columns}


def _usual_label(source: TableSource, free: list[int]) -> int | None:
    found = [at for at in free if source.names[at].casefold() in ("label", "class", "target")]
    found = found or [at for at in free if source.names[at].casefold() == "y" and len(free) > 1]
    if len(found) > 1:
        raise InputError(
            f"Any of the columns {listed([source.names[at] for at in found])} of {source.place} "
            "may be its label. Choose one with --label, and consider --drop for the rest."
        )
    found = found or [at for at in free if at in source.text and at != source.index]
    found = found or [at for at in free if at in source.text]
    return found[0] if len(found) == 1 else None


def choose_roles(source: TableSource, options: ReadOptions) -> ColumnRoles:
    dropped = _dropped(source, options)
    label = None
    id = None
    if options.id is not None and not _is_own(options.id, source.own_id):
        id = _position(source, options.id, "--id")
    free = [at for at in range(len(source.names)) if at not in dropped and at != id]
    if options.label is None:
        own = source.own_label is not None
        label = None if own else _usual_label(source, free)
    elif not (own := _is_own(options.label, source.own_label)) and options.label is not False:
        label = _position(source, options.label, "--label")
    if id is None and source.index in free and source.index != label:
        id = source.index
    features = [at for at in free if at not in (label, source.index)]
    if text := [at for at in features if at in source.text]:
        names = [source.names[at] for at in text]
        raise InputError(
            f"{source.place} has {counted(len(text), 'column')} that cannot be features, since "
            f"they are not numbers: {listed(names)} (with {listed([source.text[text[0]]])}). Leave "
            "each out with --drop, or make it the --label or the --id."
        )
    if not features:
        raise InputError(f"{source.place} has no column left for features. Keep one of numbers.")
    own = own and not any(_is_own(each, source.own_label) for each in options.drop)
    return ColumnRoles(features, label, id, own)


def match_roles(source: TableSource, options: ReadOptions, like: Table) -> ColumnRoles:
    """The columns that match a training table's: by name if both have names, else by position."""
    names = source.names
    dropped = _dropped(source, options)
    if names == like.header and (source.named or not like.named):
        features = like.positions
    else:
        if not (source.named and like.named):
            names = _borrowed_names(source, dropped, like)
        lookup = _Names(names, source.place)
        found = [lookup.find(name) for name in like.columns]
        if absent := [name for name, at in zip(like.columns, found, strict=True) if at is None]:
            raise InputError(
                f"{source.place} lacks {counted(len(absent), 'feature')} of {like.place}: "
                f"{listed(absent)}. Its columns are {listed(names)}. Give the same features."
            )
        features = [at for at in found if at is not None]

    def column(given: str | int | None, name: str | None, option: str) -> int | None:
        if given is not None:
            return None if given is False else _position(source, given, option)
        at = _Names(names, source.place).find(name)
        return None if at in dropped or at in features else at

    label = column(options.label, like.label, "--label")
    id = column(options.id, like.id, "--id")
    if text := [source.names[at] for at in features if at in source.text]:
        raise InputError(
            f"The columns {listed(text)} of {source.place} are features in {like.place}, but are "
            "not numbers. Give both files the same columns."
        )
    own = label is None and source.own_label is not None and options.label is not False
    return ColumnRoles(features, label, source.index if id is None else id, own)


def _borrowed_names(source: TableSource, dropped: set[int], like: Table) -> list[str]:
    """The training table's names, if the count of columns shows which of them are there."""
    kept = [at for at in range(len(source.names)) if at not in dropped and at != source.index]
    unlabelled = [name for name in like.header if name != like.label]
    for layout in (like.columns, like.header, unlabelled):
        if len(layout) == len(kept):
            borrowed = dict(zip(kept, layout, strict=True))
            return [borrowed.get(at, "") for at in range(len(source.names))]
    raise InputError(
        f"{source.place} has {counted(len(kept), 'column')}, but {like.place} has "
        f"{counted(len(like.columns), 'feature')} among {len(like.header):,}, and without names "
        "in both they cannot be matched. Give both files a header, or the same columns."
    )
