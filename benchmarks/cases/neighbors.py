"""Exact neighbours, fit plus query, against whichever exact peer is fastest for each case."""

import tempfile

import numpy as np

import dkernel as dk
from benchmarks.harness import (
    Figure,
    case,
    duration,
    fashion_mnist,
    in_fresh_process,
    normal,
    normal_store,
    race,
    real,
    timed,
)


def unit(points):
    return points / np.linalg.norm(points, axis=1, keepdims=True)


def faiss_flat(points, metric="euclidean"):
    import faiss

    kind = {"euclidean": faiss.METRIC_L2, "manhattan": faiss.METRIC_L1}[metric]
    index = faiss.IndexFlat(points.shape[1], kind)
    index.add(points)
    return index


def peers_for(points, queries, k, metric):
    """Each gives distances. Those that cannot win at this many features are left out."""
    from pykdtree.kdtree import KDTree
    from scipy.spatial import cKDTree
    from sklearn.neighbors import NearestNeighbors

    if metric == "cosine":  # the usual way to give it to a Euclidean tool
        return {
            name: lambda name=name: (
                peers_for(unit(points), unit(queries), k, "euclidean")[name]() ** 2 / 2
            )
            for name in peers_for(points, queries, k, "euclidean")
        }
    euclidean, features, peers = metric == "euclidean", points.shape[1], {}
    if features <= 9 or (features <= 16 and len(points) < 50_000):
        options = {"k": k, "p": 2 if euclidean else 1, "workers": -1}
        peers["cKDTree"] = lambda: cKDTree(points, balanced_tree=False).query(queries, **options)[0]
        if euclidean:
            peers["pykdtree"] = lambda: KDTree(points).query(queries, k)[0]
    if features >= 16 or (features >= 8 and len(points) < 50_000):
        power = 0.5 if euclidean else 1
        peers["faiss"] = lambda: faiss_flat(points, metric).search(queries, k)[0] ** power
        if euclidean:
            model = NearestNeighbors(n_neighbors=k, algorithm="brute")
            peers["scikit-learn"] = lambda: model.fit(points).kneighbors(queries)[0]
    return peers


def same_distances(ours, theirs):
    """The peers that work in float32 lose digits to cancellation."""
    theirs = theirs.reshape(len(theirs), -1)[:, -ours.shape[1] :]
    return np.isclose(ours[: len(theirs)], theirs, rtol=1e-3, atol=1e-3).mean() > 0.999


def search(work, points, queries, target, k=10, metric="euclidean", part=1):
    own = queries is None
    peers = peers_for(
        points,
        (points if own else queries)[: None if own else len(queries) // part],
        k + own,
        metric,
    )
    return race(
        work,
        lambda: dk.NearestNeighbors(k, metric=metric).fit(points).kneighbors(queries)[0],
        peers,
        target,
        same_distances,
        scale=dict.fromkeys(peers, part),
    )


def on_normal_rows(features, target, k=10, metric="euclidean"):
    work = f"Neighbours, 200,000 × {features}" + f", k = {k}" * (k != 10)
    work += f", {metric}" * (metric != "euclidean")
    part = 5 if metric == "manhattan" and features > 3 else 1
    points, queries = normal(200_000, features), normal(10_000, features, seed=1)
    return search(work, points, queries, target, k, metric, part)


def within_a_radius(features):
    from scipy.spatial import cKDTree
    from sklearn.neighbors import NearestNeighbors

    points, queries = normal(200_000, features), normal(10_000, features, seed=1)
    model = dk.NearestNeighbors(10).fit(points)
    radius = float(np.median(model.kneighbors(queries[:500])[0][:, -1]))
    brute = NearestNeighbors(radius=radius, algorithm="brute")
    peers = {
        "faiss": lambda: int(faiss_flat(points).range_search(queries, radius**2)[0][-1]),
        "scikit-learn": lambda: sum(map(len, brute.fit(points).radius_neighbors(queries)[1])),
    }
    if features <= 8:
        tree = lambda: cKDTree(points, balanced_tree=False)  # noqa: E731
        peers = {
            "cKDTree": lambda: sum(map(len, tree().query_ball_point(queries, radius, workers=-1)))
        }
    return race(
        f"Radius search, 200,000 × {features}",
        lambda: sum(
            map(len, dk.NearestNeighbors(radius=radius).fit(points).radius_neighbors(queries)[1])
        ),
        peers,
        2,
        lambda ours, theirs: abs(ours - theirs) < 1e-3 * ours,
    )


def on_itself(name):
    return search(f"Every row's neighbours, `{name}`", real(name)[0], None, 2.5)


for features, target in {3: 2, 8: 4, 16: 4, 64: 2.4, 128: 1.7}.items():
    case(f"neighbors/normal-{features}", features, target)(on_normal_rows)
for features in (3, 16, 64):
    for k in (1, 100):
        case(f"neighbors/k{k}-{features}", features, 2, k=k)(on_normal_rows)
    for metric in ("cosine", "manhattan"):
        case(f"neighbors/{metric}-{features}", features, 2, metric=metric)(on_normal_rows)
    case(f"neighbors/radius-{features}", features)(within_a_radius)
for name in ("letter", "shuttle", "skin", "california_housing"):
    case(f"neighbors/self-{name}", name)(on_itself)


@case("neighbors/fashion")
def fashion():
    points, queries = fashion_mnist("train")[0], fashion_mnist("t10k")[0]
    return search("Neighbours, Fashion-MNIST", points, queries, 3)


@case("neighbors/small")
def small():
    from sklearn import datasets, neighbors

    def repeated(function):
        return lambda: [function() for _ in range(50)][-1]

    x, y = datasets.load_iris(return_X_y=True)
    ours, theirs = (
        repeated(lambda each=each: each.KNeighborsClassifier().fit(x, y).predict(x))
        for each in (dk, neighbors)
    )
    figures = [
        race(
            "Fit and `predict`, 150 rows, 50 times",
            ours,
            {"scikit-learn": theirs},
            1,
            np.array_equal,
            grace=50 * 0.003,
        )
    ]
    for features in (3, 64):
        points, query = normal(200_000, features), normal(1, features, seed=1)
        models = [each.NearestNeighbors(n_neighbors=10).fit(points) for each in (dk, neighbors)]
        ours, theirs = (repeated(lambda m=m, query=query: m.kneighbors(query)[0]) for m in models)
        work = f"One query on 200,000 × {features} fitted rows, 50 times"
        figures.append(race(work, ours, {"scikit-learn": theirs}, 1, same_distances))
    return figures


@case("neighbors/cv")
def choosing_k():
    from sklearn import model_selection, neighbors

    x, y = real("letter")
    codes = np.unique(y, return_inverse=True)[1]
    grid = {"n_neighbors": range(1, 51)}
    search = model_selection.GridSearchCV(neighbors.KNeighborsClassifier(), grid, n_jobs=-1)

    def from_one_search():
        model = neighbors.NearestNeighbors(n_neighbors=50, n_jobs=-1).fit(x)
        votes, best = np.zeros((len(x), codes.max() + 1), np.int8), 0
        for column in codes[model.kneighbors(return_distance=False)].T:
            votes[np.arange(len(x)), column] += 1
            best = max(best, np.mean(votes.argmax(axis=1) == codes))
        return best

    return [
        race(
            f'`n_neighbors="cv"` on `letter`{against}',
            lambda: 1 + dk.KNeighborsClassifier("cv").fit(x, y).cv_results_["score"].max(),
            {name: peer},
            target,
            lambda ours, theirs: ours > theirs - 0.005,
        )
        for against, name, peer, target in (
            ("", "`GridSearchCV`, with 250 searches", lambda: search.fit(x, y).best_score_, 30),
            (", against one search", "scikit-learn", from_one_search, 2),
        )
    ]


def large_search(path, in_memory):
    import zarr

    points, queries = zarr.open_array(path)[:] if in_memory else path, normal(10_000, 256, seed=1)
    dk.NearestNeighbors(10).fit(normal(9000, 256)).kneighbors(queries[:99])
    return timed(lambda: dk.NearestNeighbors(10).fit(points).kneighbors(queries)[1])


@case("neighbors/out-of-core")
def out_of_core():
    with tempfile.TemporaryDirectory() as folder:
        path = normal_store(f"{folder}/X.zarr", 5_860_000, 256)
        peak, _, (streamed, indices) = in_fresh_process(large_search, path, False)
        held, same = in_fresh_process(large_search, path, True)[2]
    assert np.array_equal(indices, same)
    work, detail = (
        "Neighbours in a 6 GB zarr array",
        f"{duration(streamed)}; {duration(held)} in memory",
    )
    return [
        Figure(f"{work}: peak memory", peak, 1, "GB", at_most=True),
        Figure(
            f"{work}: time, over that in memory", streamed / held, 1.5, at_most=True, detail=detail
        ),
    ]
