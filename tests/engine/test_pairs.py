"""The planner with a plain reduction, and its merge order on any number of workers."""

from dataclasses import dataclass

import dask
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import dkernel as dk
from dkernel.engine import limits
from dkernel.engine.blocks import Block, References
from dkernel.engine.nodes import merge_tree
from dkernel.engine.pairs import Reduction, all_pairs
from dkernel.engine.results import collect
from dkernel.engine.rows import ArrayRows, like


@dataclass(frozen=True)
class Smaller(Reduction):
    """How many reference values lie below each query."""

    def start(self, strip):
        return np.zeros(len(strip.arrays[0]), int)

    def update(self, state, strip, block):
        return state + (block.arrays[0] < strip.arrays[0][:, None]).sum(axis=1)

    def mirror(self, strip, block):
        below = block.arrays[0] < strip.arrays[0][:, None]
        return below.sum(axis=1), (~below).sum(axis=0)

    def merge(self, first, second):
        return first + second

    def finish(self, state):
        return (state,)


def ranks(reduction, queries, references, symmetric=False):
    arguments = [ArrayRows(queries)], references, [like(int)], references.count, 0, symmetric
    return collect("ranks", *all_pairs("ranks", reduction, *arguments))[0]


@pytest.mark.parametrize("workers", [1, 3, 64])
@pytest.mark.parametrize(
    ("count", "queries", "symmetric"),
    [(5000, 5000, True), (1, 1, True), (5000, 7, False), (900, 3001, False)],
)
def test_every_pair_is_met_once(rng, small_plans, count, queries, symmetric, workers):
    values = rng.permutation(max(count, queries)).astype(float)
    with dask.config.set(num_workers=workers):
        found = ranks(
            Smaller(), values[:queries], References([ArrayRows(values[:count])]), symmetric
        )
    assert np.array_equal(found, np.searchsorted(np.sort(values[:count]), values[:queries]))


def test_a_block_that_no_strip_needs_is_not_read(small_plans):
    class Sorted(Smaller):
        def needs(self, state, strip, rows):
            return rows[0] < strip.arrays[0].max()

    def noting(first, values):
        read.append(first)
        return Block(first, [values])

    read, values = [], np.arange(9000.0)
    references = References([ArrayRows(values)], noting, block=1000, keep=False)
    assert ranks(Sorted(), np.array([5.0, 1500.0]), references).tolist() == [5, 1500]
    assert sorted(read) == [0, 1000]


@given(count=st.integers(1, 70), power=st.integers(0, 5))
def test_aligned_runs_are_subtrees(count, power):
    def tree(values):
        return merge_tree(lambda first, second: (first, second), values)

    runs = [range(count)[at : at + 2**power] for at in range(0, count, 2**power)]
    assert tree(map(tree, runs)) == tree(range(count))


JOBS = {
    "norms": lambda x: dk.KernelMatrix(x).column_norms(),
    "product": lambda x: dk.KernelMatrix(x) @ x,
    "rectangle": lambda x: dk.KernelMatrix(x[:100], x) @ x,
    "factor": lambda x: dk.approximate(dk.KernelMatrix(x), 30, rank=10).factor,
    "density": lambda x: dk.KernelDensity(bandwidth=1, rtol=0.01).fit(x).score_samples(),
}


@pytest.mark.parametrize("name", JOBS)
def test_the_number_of_workers_changes_no_bit(rng, monkeypatch, name):
    monkeypatch.setattr(limits, "INLINE_WORK", 1e4)
    points, results = rng.standard_normal((5000, 8), np.float32), []
    for workers in 1, 3, 64:
        with dask.config.set(num_workers=workers):
            results.append(JOBS[name](points))
    assert all(np.array_equal(result, results[0]) for result in results)


def test_more_workers_get_more_tasks(put):
    matrix = dk.KernelMatrix(put(np.zeros((300_000, 1)), "npy"), gamma=1)

    def tasks(workers):
        with dask.config.set(num_workers=workers):
            return len((matrix @ np.ones(300_000)).dask)

    assert 2 * tasks(2) < tasks(64) and tasks(64) > 8 * 64
