"""Adaptive windows: each sample's width is (r / the geometric mean of r)ᵃ times the bandwidth.

r is the distance to the k-th nearest distinct sample, and k half the root of their number. It is
measured within a survey, so that the cost stays linear. A row outside the survey takes the r of a
nearest row in it, or the distance to that row if that is more.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial
from typing import NamedTuple

import numpy as np

from dkernel.backend.windows import NearRows, Whitening
from dkernel.density.domains import Space
from dkernel.density.sample import Sample
from dkernel.density.survey import Survey, take_survey
from dkernel.engine.cache import Cache
from dkernel.engine.persist import persist
from dkernel.engine.results import collect
from dkernel.engine.rows import ArrayRows, Rows, like, map_rows
from dkernel.neighbors.search import Searcher


class Pilot(NamedTuple):
    """A survey's rows in whitened coordinates, and how far each is from the others."""

    centre: np.ndarray
    points: np.ndarray
    #: Each row's k nearest others, its r, and the geometric mean of r.
    neighbors: np.ndarray
    radii: np.ndarray
    usual: float
    #: r over its mean, as if the rows at even positions were left out; and those at odd ones.
    folds: np.ndarray


def measure_pilot(survey: Survey, rows: np.ndarray, features: int, whitening: Whitening) -> Pilot:
    """`rows` are the survey's as windows see them, and fill a space of so many `features`."""
    centre = np.median(rows, axis=0)
    points, _ = whitening.apply(rows, centre)
    if len(rows) == 1:
        return Pilot(centre, points, np.empty((1, 0), np.int64), np.ones(1), 1, np.ones((2, 1)))
    k = max(1, round(math.sqrt(len(rows)) / 2))
    listed = min(len(rows) - 1, k + round(2 * math.sqrt(k)))  # enough for k/2 in either fold
    distances, neighbors = collect("survey", *Searcher(ArrayRows(points)).nearest(None, listed))
    if not distances[:, 0].all():  # distinct rows can coincide once they are centred, or at a pole
        least = distances.min(where=distances > 0, initial=distances.max() or 1)
        distances = np.maximum(distances, least)
    outside = [neighbors & 1 != fold for fold in range(2)]
    # Each row outside a fold stands for two, and one with copies stays where it is in either.
    stays = (survey.explained > 0)[neighbors]
    lasts = [np.full(len(rows), k - 1)]
    for each in outside:
        passed = np.cumsum(np.where(stays, np.int16(1), each * np.int16(2)), axis=1, dtype=np.int16)
        lasts.append(np.minimum(np.count_nonzero(passed < k, axis=1), listed - 1))
    logs = np.log(distances[np.arange(len(rows)), lasts])
    if stays.any():  # the radius that would hold k rows, had rounding not merged them
        counts = survey.counts[neighbors[:, :k]]
        logs[0] -= np.log(counts.mean(axis=1)) / features
        for each, counted in zip(logs[1:], outside, strict=True):
            # Of a heavy row, one observation more or less makes no difference.
            shares = np.where(counted[:, :k], 1, 1 - 1 / np.sqrt(counts)) + 1e-9
            each -= np.log(np.average(counts, axis=1, weights=shares)) / features
    means = np.average(logs, axis=1, weights=survey.weights)
    folds = np.exp(logs[1:] - means[1:, None])
    return Pilot(centre, points, neighbors[:, :k], np.exp(logs[0]), math.exp(means[0]), folds)


@dataclass(frozen=True)
class WidthRule:
    """From r over its geometric mean to a width."""

    exponent: float
    least: float = 0
    most: float = math.inf

    def widths(self, relative_radii: np.ndarray) -> np.ndarray:
        return np.clip(relative_radii**self.exponent, self.least, self.most)


def _coordinates(
    domain: Space, whitening: Whitening, centre: np.ndarray, rows: np.ndarray
) -> np.ndarray:
    return whitening.apply(domain.embed(rows), centre)[0]


def _from_nearest(
    rule: WidthRule, radii: np.ndarray, usual: float, distances: np.ndarray, nearest: np.ndarray
) -> np.ndarray:
    return rule.widths(np.maximum(radii[nearest.ravel()], distances.ravel()) / usual)


def _from_near(widths: Callable, near: NearRows, queries: np.ndarray) -> np.ndarray:
    return widths(*near.find(queries))


def _narrow_atoms(
    atoms: np.ndarray, width: float, rows: np.ndarray, widths: np.ndarray | None = None
) -> np.ndarray:
    widths = np.ones(len(rows)) if widths is None else widths.copy()
    for atom in atoms:
        copies = (rows == atom).all(axis=1)
        widths[copies] = np.minimum(widths[copies], width)
    return widths


@dataclass(frozen=True, eq=False)
class Widths:
    """How each of a sample's rows gets its width. A pickle holds this recipe, and no rows."""

    sample: Sample
    domain: Space
    whitening: Whitening
    rule: WidthRule
    seed: int
    #: Values whose windows are no wider than `atom_width`.
    atoms: np.ndarray
    atom_width: float = 1
    cache: Cache = field(default_factory=Cache)

    @property
    def rows(self) -> Rows:
        """A width for each row of the sample."""
        return persist(self.cache.get("rows", lambda: self.of(self.sample.inputs[0])), "widths")

    def of(self, points: Rows) -> Rows:
        widths = [self._by_rule(points)] if self.rule.exponent else []
        if not len(self.atoms):
            return widths[0]
        narrow = partial(_narrow_atoms, self.atoms, self.atom_width)
        work = 10 * self.atoms.size
        return map_rows(narrow, points, *widths, like=like(np.float64), work=work)

    def pilot(self, survey: Survey | None = None) -> Pilot:
        def make() -> Pilot:
            used = survey or take_survey(self.sample, self.seed)
            features = int(self.domain.varying(used.rows).sum())
            return measure_pilot(used, self.domain.embed(used.rows), features, self.whitening)

        return self.cache.get("pilot", make)

    def _by_rule(self, points: Rows) -> Rows:
        pilot = self.pilot()
        features = len(pilot.centre)
        place = partial(_coordinates, self.domain, self.whitening, pilot.centre)
        work = features * (features + 20)
        queries = map_rows(place, points, like=like(np.float64, features), work=work)
        widths = partial(_from_nearest, self.rule, pilot.radii, pilot.usual)
        if features <= 3:
            find = partial(_from_near, widths, NearRows.among(pilot.points))
            return map_rows(find, queries, like=like(np.float64), work=1000)
        found = Searcher(ArrayRows(pilot.points)).nearest(queries, 1)
        return map_rows(widths, *found, like=like(np.float64), work=100)
