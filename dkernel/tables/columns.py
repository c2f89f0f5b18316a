"""Which columns are the features, the label and the id."""

from collections.abc import Sequence
from dataclasses import replace
from numbers import Integral

import numpy as np

from dkernel.errors import InputError
from dkernel.tables.cells import tidy
from dkernel.tables.codings import CATEGORY, MOST_LEVELS, Coding, is_category
from dkernel.tables.messages import counted, listed
from dkernel.tables.source import ColumnRoles, ReadOptions, TableSource
from dkernel.tables.template import Template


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


def _positions(source: TableSource, given: Sequence[str | int], option: str) -> list[int]:
    """Each item is a column, or several with commas between."""
    own = source.own_label, source.own_id
    columns: list[str | int] = []
    for each in given:
        if isinstance(each, str) and each not in source.names:
            columns += each.split(",")
        else:
            columns.append(each)
    columns = [each for each in columns if not any(_is_own(each, name) for name in own)]
    return list(dict.fromkeys(_position(source, column, option) for column in columns))


def _holds_classes(source: TableSource, at: int) -> bool:
    """Whether a column has text, or only a few whole values."""
    if at in source.text:
        return True
    seen = np.empty(0)
    for block in source.blocks(ColumnRoles([], label=at)):
        assert block.y is not None and block.unlabelled is not None
        if block.y.dtype.kind not in "biuf":
            return True
        seen = np.union1d(seen, block.y[~block.unlabelled])
        if len(seen) > MOST_LEVELS or (seen % 1).any():
            return False
    return True


def _usual_label(source: TableSource, free: list[int], alone: bool, purpose: str) -> int | None:
    """By its name; else by the format's convention; else the only column of text.

    A column named y that stands `alone` is the feature.
    """
    several = {at for at, coding in source.codings.items() if coding.kind == "list"}
    free = [at for at in free if at not in several and at not in source.unusable]
    text = [at for at in free if at in source.text]
    usual = text[0] if len(text) == 1 else None
    if source.usual_label in (free if purpose == "regress" else text):
        usual = source.usual_label
    found = [at for at in free if source.names[at].casefold() in ("label", "class", "target")]
    if not found and not alone:
        found = [at for at in free if source.names[at].casefold() == "y"]
        if purpose != "regress" and (purpose != "classify" or usual is not None):
            found = [at for at in found if _holds_classes(source, at)]
    if len(found) > 1:
        raise InputError(
            f"Any of the columns {listed([source.names[at] for at in found])} of {source.place} "
            "may be its label. Choose one with --label, and consider --drop for the rest."
        )
    return found[0] if found else usual


def choose_labels(source: TableSource, options: ReadOptions, taken: set[int]) -> ColumnRoles:
    """The label and the id alone. Neither is guessed among the columns that are `taken`."""
    ids: tuple[int, ...] = ()
    if options.id is not None and not _is_own(options.id, source.own_id):
        ids = (_position(source, options.id, "--id"),)
    label = None
    if options.label is None:
        own = source.own_label is not None
        taken = {*taken, *ids, *source.index}
        free = [at for at in range(len(source.names)) if at not in taken]
        alone = len(free) == 1 and not (options.features or options.categories)
        settled = own or (source.converted and options.purpose in ("show", "carry"))
        label = None if settled else _usual_label(source, free, alone, options.purpose)
    elif not (own := _is_own(options.label, source.own_label)) and options.label is not False:
        label = _position(source, options.label, "--label")
    for at in ids if label is None else (label, *ids):
        if at in source.unusable or (at in source.codings and source.codings[at].kind == "list"):
            raise InputError(
                f"Column {source.names[at]!r} of {source.place} holds "
                f"{source.unusable.get(at, 'lists')}, not labels. Choose another."
            )
    own = own and not any(_is_own(each, source.own_label) for each in options.drop)
    unfilled = label in source.blank and options.missing == "error"
    needed = options.label is not None or not (options.purpose == "show" or unfilled)
    return ColumnRoles([], label, ids, own, needed)


def choose_roles(source: TableSource, options: ReadOptions) -> ColumnRoles:
    dropped = set(_positions(source, options.drop, "--drop"))
    chosen = _positions(source, options.features, "--features")
    categories = _positions(source, options.categories, "--categories")
    roles = choose_labels(source, options, {*dropped, *chosen, *categories})
    ids = roles.ids or tuple(
        at for at in source.index if at not in {*dropped, *chosen, roles.label}
    )
    for at in {*chosen, *categories} & {roles.label, *roles.ids}:
        raise InputError(
            f"{listed([source.names[at]])} cannot be both a feature and the label or the id of "
            f"{source.place}. Name it in one option only."
        )
    taken = {*dropped, roles.label, *ids, *(() if chosen else source.index)}
    features = [at for at in chosen or range(len(source.names)) if at not in taken]
    if not features:
        raise InputError(f"{source.place} has no column left for features. Keep one of numbers.")
    _require_usable(source, features)
    used = set(features)
    guessed = tuple(at for at in source.text if at in used and at not in categories)
    codings = {at: coding for at, coding in source.codings.items() if at in used}
    for at in used.intersection([*guessed, *categories]):
        if at in codings and codings[at].kind == "list":
            raise InputError(f"{source.names[at]!r} holds lists. Leave it out of --categories.")
        if not is_category(codings.get(at)):
            codings[at] = CATEGORY
    roles = replace(roles, features=features, ids=ids, codings=codings, guessed=guessed)
    return _with_one_date_format(source, roles)


def _require_usable(source: TableSource, features: Sequence[int]) -> None:
    if source.unusable and (odd := [at for at in features if at in source.unusable]):
        raise InputError(
            f"{source.place} has {counted(len(odd), 'column')} that cannot be features, since they "
            f"are not numbers: {listed([source.names[at] for at in odd])} (of "
            f"{source.unusable[odd[0]]}). Leave each out with --drop or --features."
        )


def _with_one_date_format(source: TableSource, roles: ColumnRoles) -> ColumnRoles:
    for at, coding in roles.codings.items():
        if len(coding.formats) > 1:
            raise InputError(
                f"The dates in column {listed([source.names[at]])} of {source.place} do not show "
                "whether the day or the month comes first. Write them as 2024-12-31, or leave the "
                "column out with --drop."
            )
    return roles


def _matched_coding(
    source: TableSource, at: int, wanted: Coding | None, place: str
) -> Coding | None:
    """How to read a column of the queries, so that it gives the training table's features."""
    own = source.codings.get(at)
    kinds = [each.kind if each else "number" for each in (own, wanted)]
    kinds[0] = "category" if at in source.text else kinds[0]
    if is_category(wanted) and kinds[0] != "list":
        return wanted
    if own and wanted and kinds == ["date", "date"]:
        return wanted if set(own.formats) & set(wanted.formats) else own
    if own and wanted and kinds == ["list", "list"]:
        if own.length == wanted.length:
            return own
        kinds = [f"list of {each.length}" for each in (own, wanted)]
    elif {*kinds} <= {"number", "boolean"}:
        return own
    elif at in source.blank and kinds[1] != "list":
        return wanted
    if kinds[0] == "category":
        kinds[0] = "text, and so not numbers"
    raise InputError(
        f"Column {listed([source.names[at]])} is of the kind {kinds[1]!r} in {place}, but in "
        f"{source.place} it is {kinds[0]}. Give both files the same columns."
    )


def match_roles(source: TableSource, options: ReadOptions, like: Template) -> ColumnRoles:
    """The columns that match a training table's: by name if both have names, else by position."""
    names = source.names
    dropped = set(_positions(source, options.drop, "--drop"))
    if roles := _ready_made(source, options, like):
        return roles
    if names == like.header and (source.named or not like.named):
        features = like.positions
    else:
        if not (source.named and like.named):
            names = _borrowed_names(source, dropped, like)
        lookup = _Names(names, source.place)
        wanted = like.sources
        found = [lookup.find(name) for name in wanted]
        if absent := [name for name, at in zip(wanted, found, strict=True) if at is None]:
            raise InputError(
                f"{source.place} lacks {counted(len(absent), 'feature')} of {like.place}: "
                f"{listed(absent)}. Its columns are {listed(names)}. Give the same features."
            )
        features = [at for at in found if at is not None]
    _require_usable(source, features)
    codings = {}
    if like.codings or source.codings or source.text:
        for at, trained in zip(features, like.positions, strict=True):
            if coding := _matched_coding(source, at, like.codings.get(trained), like.place):
                codings[at] = coding

    def column(given: str | int | None, name: str | None, option: str) -> int | None:
        if given is not None:
            return None if given is False else _position(source, given, option)
        at = _Names(names, source.place).find(name)
        return None if at in dropped or at in features else at

    label = column(options.label, like.label, "--label")
    id = column(options.id, like.id, "--id")
    own = label is None and source.own_label is not None and options.label is not False
    ids = source.index if id is None else (id,)
    return _with_one_date_format(source, ColumnRoles(features, label, ids, own, False, codings))


def _ready_made(source: TableSource, options: ReadOptions, like: Template) -> ColumnRoles | None:
    """An array of the features themselves may meet a table of lists or categories, either way."""
    lists = any(coding.kind == "list" for coding in source.codings.values())
    array = not (source.named or source.text or source.codings)
    if (lists and not like.named) or (array and len(like.columns) != len(like.positions)):
        roles = choose_roles(source, options)
        if roles.width == len(like.columns) and not roles.guessed:
            return replace(roles, needs_labels=False)
    return None


def _borrowed_names(source: TableSource, dropped: set[int], like: Template) -> list[str]:
    """The training table's names, if the count of columns shows which of them are there."""
    kept = [at for at in range(len(source.names)) if at not in dropped and at not in source.index]
    unlabelled = [name for name in like.header if name != like.label]
    for layout in (like.sources, like.header, unlabelled):
        if len(layout) == len(kept):
            borrowed = dict(zip(kept, layout, strict=True))
            return [borrowed.get(at, "") for at in range(len(source.names))]
    raise InputError(
        f"{source.place} has {counted(len(kept), 'column')}, but {like.place} has "
        f"{counted(len(like.positions), 'feature')} among {len(like.header):,}, and without names "
        "in both they cannot be matched. Give both files a header, or the same columns."
    )
