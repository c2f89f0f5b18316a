"""Promise 8 under any order of fits, failures, changes to the input, pickles and writes."""

import pickle
import shutil
import tempfile
from dataclasses import dataclass
from pathlib import Path

import dask.array as da
import numpy as np
import pytest
import zarr
from hypothesis import settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, initialize, invariant, precondition, rule
from scipy.spatial.distance import cdist
from scipy.special import logsumexp

import dkernel as dk

ROWS = 40
CONTAINERS = st.sampled_from(["numpy", "dask", "npy", "zarr", "own store"])


def nearest_target(X, y, queries):
    return y[cdist(queries, X).argmin(axis=1)]


def log_density(X, y, queries):
    terms = -cdist(queries, X, "sqeuclidean") / 2 - X.shape[1] / 2 * np.log(2 * np.pi)
    return logsumexp(terms, axis=1) - np.log(len(X))


def product(X, y, queries):
    return np.exp(-cdist(queries, X, "sqeuclidean")) @ y


class Product:
    """A matrix and a vector, behind `fit` and `predict`."""

    def fit(self, X, y):
        matrix = dk.KernelMatrix(X, gamma=1)
        np.asarray(matrix.column_norms())
        self.matrix, self.y = matrix, y.copy()

    def predict(self, queries):
        return dk.KernelMatrix(queries, self.matrix.points, gamma=1) @ self.y


#: For each: how to make it, what to call, and a plain model of the answer.
SUBJECTS = {
    "neighbours": (lambda: dk.KNeighborsRegressor(1), "predict", nearest_target),
    "density": (lambda: dk.KernelDensity(bandwidth=1), "score_samples", log_density),
    "matrix": (Product, "predict", product),
}


@dataclass
class Input:
    """What the user holds: an array or a path."""

    values: np.ndarray
    given: object
    container: str
    #: Counts the changes made to it.
    version: int = 0

    @property
    def stored(self):
        return isinstance(self.given, Path)


@dataclass
class Fit:
    """The data as it was given."""

    X: np.ndarray
    y: np.ndarray
    source: Input
    version: int

    @property
    def may_refuse(self):
        return self.source.stored and self.source.version != self.version


class Session(RuleBasedStateMachine):
    def __init__(self):
        super().__init__()
        self.folder = Path(tempfile.mkdtemp())
        self.rng = np.random.default_rng(0)
        self.fitted = self.lazy = None

    def teardown(self):
        shutil.rmtree(self.folder)

    def put(self, values, container):
        path = self.folder / f"{self.rng.integers(2**62)}.{'npy' if container == 'npy' else 'zarr'}"
        given = {"numpy": values.copy(), "dask": da.from_array(values, 16)}.get(container, path)
        if container == "npy":
            np.save(path, values)
        elif container == "zarr":
            zarr.create_array(path, data=values, chunks=(16, values.shape[1]))
        elif container == "own store":
            dk.to_zarr(values, path)
        return Input(values, given, container)

    def check(self, fit, queries, answer):
        try:
            found = np.asarray(answer())
        except (dk.InputError, dk.StoreError):
            assert fit.may_refuse
        else:
            np.testing.assert_allclose(found, self.plain(fit.X, fit.y, queries), 1e-9, 1e-12)

    def ask(self, queries):
        return getattr(self.subject, self.method)(queries)

    @initialize(name=st.sampled_from(list(SUBJECTS)), container=CONTAINERS)
    def begin(self, name, container):
        make, self.method, self.plain = SUBJECTS[name]
        self.subject = make()
        self.fit_new(container, 2)

    @rule(container=CONTAINERS, features=st.sampled_from([2, 7]))
    def fit_new(self, container, features):
        self.input = self.put(self.rng.normal(size=(ROWS, features)), container)
        self.fit_again()

    @precondition(lambda self: self.input.values is not None)
    @rule()
    def fit_again(self):
        self.y = self.rng.normal(size=ROWS)
        self.subject.fit(self.input.given, self.y)
        self.fitted = Fit(self.input.values, self.y.copy(), self.input, self.input.version)

    @rule(container=CONTAINERS)
    def fail_to_fit(self, container):
        values = np.ones((ROWS, 3))
        values[-1] = np.nan
        with pytest.raises(dk.InputError, match="NaN"):
            self.subject.fit(self.put(values, container).given, self.y)

    @precondition(lambda self: self.input.values is not None)
    @rule()
    def change_the_input(self):
        source = self.input
        source.values, source.version = source.values * 3 + 1, source.version + 1
        self.y += 1
        if source.container == "npy":
            np.save(source.given, source.values)
        elif source.container == "own store":
            dk.to_zarr(source.values, source.given, overwrite=True)
        else:
            target = zarr.open_array(source.given, mode="r+") if source.stored else source.given
            target[:] = source.values

    @precondition(lambda self: self.input.stored and self.input.values is not None)
    @rule()
    def move_the_input(self):
        self.input.given.rename(self.input.given.with_suffix(".moved"))
        self.input.values, self.input.version = None, self.input.version + 1

    @rule()
    def pickle_and_load(self):
        self.subject = pickle.loads(pickle.dumps(self.subject))

    @precondition(lambda self: not self.fitted.may_refuse)
    @rule(container=st.sampled_from(["dask", "own store"]))
    def make_a_lazy_result(self, container):
        queries = self.put(self.rng.normal(size=(5, self.fitted.X.shape[1])), container)
        self.lazy = self.fitted, queries.values, self.ask(queries.given)

    @precondition(lambda self: self.lazy)
    @rule(changed=st.booleans())
    def compute_it(self, changed):
        fit, queries, result = self.lazy
        self.check(fit, queries, (result + 0 if changed else result).compute)

    @precondition(lambda self: self.lazy)
    @rule(changed=st.booleans())
    def write_it(self, changed):
        fit, queries, result = self.lazy

        def written():
            dk.to_zarr(result + 0 if changed else result, self.folder / "out", overwrite=True)
            return zarr.open_array(self.folder / "out", mode="r")[:]

        self.check(fit, queries, written)

    @precondition(lambda self: self.lazy and self.lazy[0].source.stored)
    @rule()
    def write_it_over_its_input(self):
        fit, _, result = self.lazy
        with pytest.raises(dk.StoreError):
            dk.to_zarr(result + 0, fit.source.given, overwrite=True)

    @invariant()
    def answers_for_the_data_that_was_given(self):
        queries = self.rng.normal(size=(3, self.fitted.X.shape[1]))
        self.check(self.fitted, queries, lambda: self.ask(queries))


TestSession = Session.TestCase
TestSession.settings = settings(settings(), max_examples=30, stateful_step_count=14)
