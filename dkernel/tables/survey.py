"""What only a pass over a table can tell: the levels of its categories, and its empty columns."""

import unicodedata
import warnings
from collections.abc import Iterable, Iterator
from dataclasses import replace

import numpy as np

from dkernel.errors import InputError
from dkernel.tables.codings import MOST_LEVELS, Coding, is_category
from dkernel.tables.messages import counted, listed
from dkernel.tables.source import Block, ColumnRoles, Points, TableSource

#: From this many rows, a column of text in which no value repeats is taken for ids.
_FEWEST_IDS = 8


def column_of(X: Points, at: int) -> np.ndarray:
    return X[:, at] if isinstance(X, np.ndarray) else X[:, [at]].toarray().ravel()


def _totals(X: Points) -> tuple[np.ndarray, np.ndarray]:
    """Each column's sum and count of values."""
    if isinstance(X, np.ndarray):
        present = ~np.isnan(X)
        return X.sum(axis=0, dtype=float, where=present), present.sum(axis=0)
    gaps = np.isnan(X.data)
    sums = np.bincount(X.indices[~gaps], X.data[~gaps], X.shape[1])
    return sums, X.shape[0] - np.bincount(X.indices[gaps], minlength=X.shape[1])


def _are_empty(X: Points) -> np.ndarray:
    if isinstance(X, np.ndarray) and not np.isnan(X[:1]).any():
        return np.zeros(X.shape[1], bool)
    return _totals(X)[1] == 0


def _are_ids(counts: np.ndarray) -> bool:
    return counts.sum() >= _FEWEST_IDS and counts.max() == 1


class Survey:
    """Watches a source's blocks go by, and then settles the roles of its columns."""

    def __init__(self, source: TableSource, roles: ColumnRoles, impute: bool) -> None:
        self._source = source
        self._roles = roles
        self._impute = impute
        self._edges = roles.edges()
        self._places = {at: roles.features.index(at) for at in roles.categories}
        self._counts = {at: np.zeros(0, np.int64) for at in self._places}
        self._empty = np.ones(self._edges[-1], bool)
        self._totals = np.zeros((2, self._edges[-1]))
        self._rows = 0

    @property
    def is_over(self) -> bool:
        """Whether no further block could change anything."""
        return not (self._impute or self._places or self._empty.any())

    def watch(self, blocks: Iterable[Block]) -> Iterator[Block]:
        for block in blocks:
            self._rows += len(block)
            if self._empty.any():
                self._empty &= _are_empty(block.X)
            if self._impute:
                self._totals += _totals(block.X)
            for at, place in self._places.items():
                codes = column_of(block.X, self._edges[place])
                size = len(self._source.levels[at].names)
                counts = np.bincount(codes[~np.isnan(codes)].astype(int), minlength=size)
                counts[: len(self._counts[at])] += self._counts[at]
                self._counts[at] = counts
            guessed = self._roles.guessed
            self._refuse([at for at in guessed if np.count_nonzero(self._counts[at]) > MOST_LEVELS])
            yield block

    def _refuse(self, columns: list[int]) -> None:
        if not columns:
            return
        source = self._source
        raise InputError(
            f"{source.place} has {counted(len(columns), 'column')} that cannot be features, since "
            f"they are not numbers, and seem to hold free text or ids: "
            f"{listed([source.names[at] for at in columns])} (with "
            f"{listed(source.levels[columns[0]].names[:2])}). Leave each out with --drop or "
            "--features, or make it the --label or the --id. Text is taken for categories if it "
            f"has up to {MOST_LEVELS} values, or is named in --categories."
        )

    def roles(self) -> ColumnRoles:
        """With the levels, without the empty columns, and with any values to fill in."""
        roles = self._roles
        self._refuse([at for at in roles.guessed if _are_ids(self._counts[at])])
        codings = dict(roles.codings)
        for at, each in self._counts.items():
            names = self._source.levels[at].names
            codings[at] = Coding(
                "category", tuple(sorted(names[code] for code in each.nonzero()[0]))
            )
            self._warn_of_variants(at, codings[at].levels)
        roles = replace(roles, codings=codings)
        empty = np.logical_and.reduceat(self._empty, self._edges[:-1])
        if self._rows and empty.any():
            if empty.all():
                raise InputError(f"The features of {self._source.place} are all empty. Check it.")
            roles = roles.without([roles.features[at] for at in np.flatnonzero(empty).tolist()])
        return replace(roles, fills=self._fills(roles)) if self._impute and self._rows else roles

    def _warn_of_variants(self, at: int, levels: tuple[str, ...]) -> None:
        """Case may be a slip, as in Red and red, or may matter, as in the codes A and a."""
        spellings: dict[str, str] = {}
        for level in levels:
            key = unicodedata.normalize("NFKC", level).casefold().rstrip(".")
            if len(key) > 1 and spellings.setdefault(key, level) != level:
                warnings.warn(
                    f"Column {listed([self._source.names[at]])} of {self._source.place} has both "
                    f"{listed([spellings[key], level])}, which count as different categories. "
                    "Spell them alike if they are one.",
                    stacklevel=2,
                )
                return

    def _fills(self, roles: ColumnRoles) -> np.ndarray:
        """For each feature: its mean, or for a category the commonest level."""
        means = self._totals[0] / np.maximum(self._totals[1], 1)
        parts = dict(zip(self._roles.features, np.split(means, self._edges[1:-1]), strict=True))
        for at, coding in roles.codings.items():
            if is_category(coding):
                counts = dict(zip(self._source.levels[at].names, self._counts[at], strict=True))
                parts[at] = commonest(np.array([counts[level] for level in coding.levels]))
        return np.concatenate([parts[at] for at in roles.features])


def commonest(shares: np.ndarray) -> np.ndarray:
    """The one-hot features of the level with the largest share."""
    return np.where(np.arange(len(shares)) == shares.argmax(), 1.0, 0.0)


def surveyed(source: TableSource, roles: ColumnRoles, impute: bool) -> ColumnRoles:
    """The settled roles, from as few blocks as will do."""
    survey = Survey(source, roles, impute)
    for _ in survey.watch(source.blocks(roles)):
        if survey.is_over:
            break
    return survey.roles()
