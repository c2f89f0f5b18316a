"""Learnt models, searches by metric, iterations and given matrices, through each container.

The data is curved and heavy-tailed, and has copies. The targets are those of `corners`.
"""

import tempfile
from dataclasses import replace
from pathlib import Path

import numpy as np

from benchmarks.cases.corners import held_as, two_workers
from benchmarks.harness import case, race

#: The rows of the points, and of the n×n matrices that the peers must hold.
SIZES = {"small": (400, 400), "large": (24_000, 10_000)}
FEATURES = 19


def sheets(rows, seed):
    """Four bent sheets of five dimensions, their labels, and a noisy target. 2% are copies."""
    shape, rng = np.random.default_rng(11), np.random.default_rng(seed)
    labels = rng.choice(4, rows, p=[0.35, 0.3, 0.2, 0.15])
    hidden = rng.standard_t(6, (rows, 5)) + 2.2 * shape.standard_normal((4, 5))[labels]
    points = np.arcsinh(hidden @ shape.standard_normal((5, FEATURES)) / 2)
    points += 0.05 * rng.standard_normal(points.shape)
    target = np.sin(hidden[:, 0]) + hidden[:, 1] * np.tanh(hidden[:, 2]) + rng.normal(0, 0.2, rows)
    order = np.arange(rows)
    order[::50] = rng.integers(rows, size=len(order[::50]))
    return points[order], labels[order], target[order]


def families(size, folder):
    """(the input, the calls on it), made one at a time since the matrices are large."""
    from scipy.spatial.distance import cdist

    from benchmarks import feature_calls as calls

    rows, side = SIZES[size]
    data = sheets(rows, 0), sheets(min(rows, 2000), 1)

    def seen_as(view):
        return [(view(points), *rest) for points, *rest in data]

    yield data[0][0], calls.learning(*data) | calls.searches(*data, folder) | calls.densities(*data)
    first = seen_as(lambda points: points[:, :1].copy())
    yield first[0][0], calls.one_feature(*first)
    globe = seen_as(lambda points: np.tanh(points[:, :2] / 3))
    yield globe[0][0], calls.places(*globe)
    points, labels, _ = fewer = [each[:side] for each in data[0]]
    yield points, calls.computed_matrix(fewer, data[1])
    matrix = cdist(points, points).astype(np.float32)
    yield matrix, calls.given_distances(matrix, labels)
    matrix = np.exp(-np.square(matrix) / 4)
    yield matrix, calls.given_similarities(matrix, labels)


def survey(size, container, wanted=lambda name: True):
    figures = []
    with tempfile.TemporaryDirectory() as folder, two_workers(container == "cluster"):
        for given, calls in families(size, Path(folder)):
            with held_as("numpy" if container == "numpy" else "zarr", given) as (held, load):
                for name in filter(wanted, calls):
                    ours, peers, check = calls[name]
                    call, _, case = name.partition(", ")
                    figure = race(
                        f"`{call}`" + f", {case}" * bool(case),
                        lambda ours=ours, held=held: np.asarray(ours(held)),
                        {
                            name: lambda peer=peer, load=load: peer(load())
                            for name, peer in peers.items()
                        },
                        1 if size == "small" else 2,
                        check,
                        grace=0.003 if size == "small" else 0,
                    )
                    figures.append(replace(figure, column=f"{size}, {container}"))
    return figures


for size in SIZES:
    for container in ("numpy", "zarr", "cluster"):
        case(f"features/{size}-{container}", size, container)(survey)
