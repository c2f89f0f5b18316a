"""Neighbours out of core, at a chosen recall, from a saved index, and among bits.

SENTENCES names a ``.npy`` file with WordNet's 117,659 glosses, embedded by all-MiniLM-L6-v2.
"""

import os
import shutil
import tempfile
from functools import partial
from itertools import islice, product
from pathlib import Path

import numpy as np

import dkernel as dk
from benchmarks.cases.neighbors import faiss_flat, same_distances
from benchmarks.harness import (
    Figure,
    case,
    duration,
    fashion_mnist,
    in_fresh_process,
    normal,
    race,
    timed,
)


def points_store(path, rows, clustered):
    """Three features: normal, or in 1,000 clusters of very different sizes and widths."""
    import zarr

    points = normal(rows, 3)
    if clustered:
        rng = np.random.default_rng(1)
        members = rng.choice(1000, rows, p=rng.dirichlet(np.full(1000, 0.3)))
        points *= (10 ** rng.uniform(-3, -1, (1000, 1))).astype(np.float32)[members]
        points += normal(1000, 3, seed=2)[members]
    zarr.create_array(path, data=points, chunks=(1 << 20, 3))
    return path


def zarr_to_zarr(source, out):
    dk.NearestNeighbors().fit(normal(600_000, 3)).kneighbors(normal(9000, 3))

    def job():
        distances, indices = dk.NearestNeighbors(5).fit(source).kneighbors()
        dk.to_zarr({"distances": distances, "indices": indices}, out)

    return timed(job)[0]


def out_of_core(clustered):
    import zarr
    from pykdtree.kdtree import KDTree

    kind, seconds = "clustered" if clustered else "normal", {}
    with tempfile.TemporaryDirectory() as folder:
        for rows in (2_000_000, 20_000_000):
            source, out = points_store(f"{folder}/{rows}.zarr", rows, clustered), f"{folder}/out"
            shutil.rmtree(out, ignore_errors=True)
            peak, _, seconds[rows] = in_fresh_process(zarr_to_zarr, source, out)
        points, found = zarr.open_array(source)[:], zarr.open_group(out)["distances"][:100_000]
    built, tree = timed(lambda: KDTree(points))
    searched, (distances, _) = timed(lambda: tree.query(points[:2_000_000], 6))
    assert np.allclose(found, distances[:100_000, 1:], rtol=1e-3, atol=1e-6)
    (small, large), peer = seconds.values(), built + 10 * searched
    work = f"Every row's 5 neighbours, 20 million × 3, {kind}, zarr to zarr"
    detail = (
        f"{duration(large)}; pykdtree in memory {duration(peer)}, its queries scaled from a tenth"
    )
    return [
        Figure(work, peer / large, 2.5, detail=detail),
        Figure(f"{work}: peak memory", peak, 1.5, "GB", at_most=True),
        Figure(f"{work}: over 2 million rows' time", large / small, 15, "", True, duration(small)),
    ]


case("neighbors/20m-normal", False)(out_of_core)
case("neighbors/20m-clustered", True)(out_of_core)


@case("neighbors/density-cells")
def density_by_cells():
    """Without cells the time is proportional to the queries, so a part of them is timed."""

    def logs(points, queries):
        model = dk.KernelDensity(bandwidth=0.02, rtol=1e-3).fit(points)
        return timed(lambda: np.asarray(model.score_samples(queries)))

    with tempfile.TemporaryDirectory() as folder:
        path = points_store(f"{folder}/X.zarr", 12_000_000, False)
        some = normal(240_000, 3)  # its first rows, which are too few for cells
        logs(some[:50_000], some[:5000])
        (routed, found), (plain, want) = (logs(path, each) for each in (path, some))
    assert np.allclose(found[: len(want)], want, atol=2e-3)
    work = "Density at every row, 12 million × 3 in zarr, `rtol=1e-3`: cells against none"
    detail = f"{duration(routed)}; {duration(50 * plain)}, scaled from a fiftieth"
    return Figure(work, 50 * plain / routed, 2, detail=detail)


def bytes_read():
    return int(Path("/proc/self/io").read_text().split()[1])


@case("neighbors/saved-index")
def saved_index():
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "index.zarr")
        dk.NearestNeighbors().fit(points_store(f"{folder}/X.zarr", 20_000_000, False)).to_zarr(path)
        size = sum(each.stat().st_size for each in path.rglob("*") if each.is_file())
        read = []
        for query in normal(21, 3, seed=1):
            before = bytes_read()
            dk.NearestNeighbors.from_zarr(path).kneighbors(query[None])
            read.append(bytes_read() - before)
    work = "Opening a saved index of 20 million × 3 and answering one query: the share read"
    detail = f"the most of 20 queries; the store has {size / 1e6:.0f} MB"
    return Figure(work, 100 * max(read[1:]) / size, 1, "%", at_most=True, detail=detail)


def sentences():
    return np.load(os.environ["SENTENCES"]).astype(np.float32)


def million():
    """Fashion-MNIST's images, each shifted in 20 ways, on their 50 leading components."""
    images = fashion_mnist("train")[0][:50_000]
    centred = images[:10_000] - images.mean(axis=0)
    basis = np.linalg.eigh(centred.T @ centred)[1][:, :-51:-1].reshape(28, 28, 50)
    shifts = sorted(product(range(-2, 3), repeat=2), key=lambda shift: np.hypot(*shift))[:20]
    return np.vstack([images @ np.roll(basis, shift, (0, 1)).reshape(784, 50) for shift in shifts])


SETS = {
    "fashion": lambda: fashion_mnist("train")[0],
    "sentences": sentences,
    "million": million,
    "normal": lambda: normal(60_000, 20),
}


@case("neighbors/sentences-exact")
def sentences_exactly():
    points = sentences()
    return race(
        "Every row's 15 neighbours, exact, 117,659 sentences",
        lambda: dk.NearestNeighbors(15).fit(points).kneighbors()[0],
        {"faiss": lambda: faiss_flat(points).search(points[: len(points) // 10], 16)[0] ** 0.5},
        6,
        same_distances,
        scale={"faiss": 10},
        warm=lambda: dk.NearestNeighbors(15).fit(points[:40_000]).kneighbors(),
    )


def recall_of(points, count=4000):
    """Some rows, and a function from their 15 indices, perhaps after their own, to the recall."""
    rows = np.random.default_rng(9).choice(len(points), count, replace=False)
    last = dk.NearestNeighbors(16).fit(points).kneighbors(points[rows])[0][:, -1:]

    def recall(indices):
        gaps = np.linalg.norm(points[indices].astype(float) - points[rows, None], axis=2)
        found = (gaps <= last * (1 + 1e-9)) & (indices != rows[:, None]) & (indices >= 0)
        return np.minimum(found.sum(axis=1), 15).mean() / 15

    return rows, recall


def nn_descent(points, rows):
    """As every peer: (seconds for all the rows, the indices of some), from cheap to dear."""
    from pynndescent import NNDescent

    NNDescent(points[:20_000], n_neighbors=16, low_memory=False, n_trees=4)  # which compiles
    for k, trees, steps in (
        (16, 4, 2),
        (16, 6, 3),
        (16, None, None),
        (24, None, None),
        (32, None, None),
    ):
        options = {"n_neighbors": k, "n_trees": trees, "n_iters": steps, "low_memory": False}
        seconds, index = timed(partial(NNDescent, points, **options))
        yield seconds, index.neighbor_graph[0][rows]


def faiss_index(recipe, points, rows, reranked=None):
    """Each query is searched by itself, so the time of some is scaled to all."""
    import faiss

    cells, features = int(2 * len(points) ** 0.5), points.shape[1]
    index = faiss.index_factory(features, recipe.format(cells=cells, half=features // 2))
    if "HNSW" in recipe:
        index.hnsw.efConstruction = 40
        settings = [f"efSearch={each}" for each in (16, 24, 32, 48, 64, 96, 128, 256)]
    else:
        clustering = faiss.extract_index_ivf(index).cp  # its defaults would take most of the time
        clustering.niter = 4
        clustering.max_points_per_centroid = 32
        settings = [f"nprobe={each}" for each in (3, 4, 6, 8, 12, 16, 24, 32, 48, 64, 96, 128)]
    if reranked:
        index.k_factor = reranked
    built = timed(lambda: (index.train(points), index.add(points)))[0]
    for setting in settings:
        faiss.ParameterSpace().set_index_parameters(index, setting)
        seconds, (_, indices) = timed(partial(index.search, points[rows], 16))
        yield built + seconds * len(points) / len(rows), indices


PEERS = {
    "pynndescent": nn_descent,
    "faiss HNSW": partial(faiss_index, "HNSW16"),
    "faiss IVF": partial(faiss_index, "IVF{cells},Flat"),
    "faiss fast-scan": partial(faiss_index, "IVF{cells},PQ{half}x4fs,RFlat", reranked=3),
    "faiss residual fast-scan": partial(faiss_index, "IVF{cells},PQ{half}x4fsr,RFlat", reranked=8),
}


def curve(runs, recall, goal):
    """A peer's (seconds, recall), up to the first setting that reaches the goal."""
    points = []
    for seconds, indices in runs:
        points.append((seconds, recall(indices)))
        if points[-1][1] >= goal:
            break
    return points


def time_at(points, reached):
    """Between the settings on either side, in the log of what is missed.

    A peer that falls short even at its dearest setting is given that setting's time.
    """
    times, recalls = np.array(points).T
    misses = -np.log(1.000001 - np.maximum.accumulate(recalls))
    return np.interp(-np.log(1.000001 - reached), misses, times)


def at_a_recall(name):
    points, ours, figures = SETS[name](), {}, []
    rows, recall = recall_of(points)
    dk.NearestNeighbors(15, recall=0.99).fit(points[:40_000]).kneighbors()
    for asked in (0.95, 0.99):
        model = dk.NearestNeighbors(15, recall=asked)
        runs = [timed(lambda model=model: model.fit(points).kneighbors()[1]) for _ in range(2)]
        ours[asked] = min(seconds for seconds, _ in runs), recall(runs[0][1][rows])
    curves = {
        peer: curve(runs(points, rows), recall, ours[0.99][1]) for peer, runs in PEERS.items()
    }
    for asked, (seconds, reached) in ours.items():
        times = {peer: time_at(each, reached) for peer, each in curves.items()}
        peers = ", ".join(f"{peer} {duration(each)}" for peer, each in times.items())
        work = f"Every row's 15 neighbours at recall {asked}, {name}"
        detail = f"{duration(seconds)} at {reached:.3f}; {peers}"
        figures.append(Figure(work, min(times.values()) / seconds, 2, detail=detail))
    return figures


def promised(name, runs=10):
    """Each run shuffles the rows, and so draws other cells and other samples."""
    points, kept, covered = SETS[name](), [], []
    true = dk.NearestNeighbors(15).fit(points).kneighbors()[0][:, -1:]
    for seed, asked in product(range(runs), (0.95, 0.99)):
        order = np.random.default_rng(seed).permutation(len(points))
        model = dk.NearestNeighbors(15, recall=asked).fit(points[order])
        reached = (model.kneighbors()[0] <= true[order]).mean()
        estimate = model.estimate_recall()
        kept.append(reached >= asked - 0.005)
        covered.append(estimate.low <= reached <= estimate.high)
    detail = f"of {len(kept)} runs"
    return [
        Figure(
            f"Recall within 0.005 of that asked, {name}",
            100 * np.mean(kept),
            95,
            "%",
            detail=detail,
        ),
        Figure(
            f"Its interval covers the truth, {name}", 100 * np.mean(covered), 90, "%", detail=detail
        ),
    ]


for name in SETS:
    case(f"neighbors/promised-{name}", name)(promised)
    if name != "normal":
        case(f"neighbors/recall-{name}", name)(at_a_recall)


@case("neighbors/hamming")
def hamming():
    import faiss

    figures = []
    for bits in (256, 2048):
        points, queries = np.split(
            np.random.default_rng(0).integers(0, 2, (202_000, bits), bool), [200_000]
        )

        def peer(points=points, queries=queries):
            index = faiss.IndexBinaryFlat(points.shape[1])
            index.add(np.packbits(points, axis=1))
            return index.search(np.packbits(queries, axis=1), 10)[0] / points.shape[1]

        def ours(points=points, queries=queries):
            return dk.NearestNeighbors(10, metric="hamming").fit(points).kneighbors(queries)[0]

        work = f"Hamming top 10, 2,000 queries in 200,000 × {bits:,} bits"
        figures.append(race(work, ours, {"faiss": peer}, 1, np.allclose))
    return figures


def molecules(count):
    """SMILES of two rings, a linker and three substituents."""
    rings = [
        "c1ccc({})cc1",
        "c1cc({})cnc1",
        "C1CCN({})CC1",
        "c1cc({})sc1",
        "c1nc({})ncc1",
        "C1CC({})OC1",
        "c1cc({})c2ccccc2c1",
    ]
    links = ["C(=O)N", "O", "CC", "S(=O)(=O)N", "NC(=O)N", "C=C", "CN(C)C", "OCCO"]
    ends = [
        "C",
        "F",
        "Cl",
        "OC",
        "N",
        "C(F)(F)F",
        "C#N",
        "C(=O)O",
        "CCO",
        "N(C)C",
        "Br",
        "C(C)C",
        "SC",
    ]
    parts = list(product(rings, ends, links, ends, rings, ends))
    for at in islice(np.random.default_rng(0).permutation(len(parts)), count):
        first, a, link, b, second, c = parts[at]
        yield f"C({first.format(a)})({b}){link}{second.format(c)}"


def fingerprints(folder):
    """Morgan fingerprints of 200,000 molecules, and FPSim2's file of them."""
    import tables
    from FPSim2.io import create_db_file

    path = Path(folder, "fingerprints.h5")
    if not path.exists():
        source = [[smiles, at] for at, smiles in enumerate(molecules(200_000))]
        create_db_file(source, str(path), "smiles", "Morgan", {"radius": 2, "fpSize": 2048})
    with tables.open_file(path) as file:
        words = file.root.fps[:].view("<u8").reshape(200_000, -1)[:, 1:-1]
    return np.unpackbits(words.astype(">u8").view(np.uint8), axis=1).view(bool), str(path)


@case("neighbors/tanimoto")
def tanimoto():
    from concurrent.futures import ThreadPoolExecutor

    from FPSim2 import FPSim2Engine
    from rdkit import DataStructs

    with tempfile.TemporaryDirectory() as folder:
        points, path = fingerprints(os.environ.get("FINGERPRINTS", folder))
        queries = points[::100]
        vectors = [
            DataStructs.CreateFromBitString("".join(map(str, row.view(np.uint8))))
            for row in queries
        ]

        def peer():
            engine = FPSim2Engine(path)
            with ThreadPoolExecutor(os.cpu_count()) as pool:
                found = pool.map(lambda each: engine.top_k(each, 10, 0.0)["coeff"], vectors)
                return 1 - np.array(list(found))

        return race(
            "Tanimoto top 10, 2,000 queries in 200,000 fingerprints of 2,048 bits",
            lambda: dk.NearestNeighbors(10, metric="jaccard").fit(points).kneighbors(queries)[0],
            {"FPSim2": peer},
            2,
            same_distances,
        )
