"""The commands that choose their own settings, each against a script, on the data of `features`."""

import inspect
import tempfile
from functools import partial

import numpy as np

from benchmarks.cases.commands_work import SAVE, race_command, reading, saved_as
from benchmarks.cases.features import sheets
from benchmarks.harness import case, on_all_cores

#: What the functions of `feature_calls` use. Importing that module would load more than they need.
IMPORTS = """
import os
from concurrent.futures import ThreadPoolExecutor
from scipy import linalg
from sklearn import metrics
from sklearn.kernel_approximation import Nystroem
from sklearn.preprocessing import StandardScaler
"""
COMPONENTS = """
from sklearn.decomposition import PCA
from sklearn.kernel_approximation import Nystroem
result = PCA(2).fit_transform(Nystroem(gamma=0.03, n_components=min(len(X), 1000)).fit_transform(X))
"""
CLUSTERS = """
from sklearn.cluster import SpectralClustering
model = SpectralClustering(4, affinity="nearest_neighbors", eigen_solver="lobpcg", n_jobs=-1)
result = model.fit_predict(X)
"""
NEIGHBORS = """
from sklearn.neighbors import NearestNeighbors
result = NearestNeighbors(n_neighbors=15, n_jobs=-1).fit(X).kneighbors()[0]
"""
SCALING = """
import sys, pandas as pd, zarr
from skbio import DistanceMatrix
from skbio.stats.ordination import pcoa
D = DistanceMatrix(zarr.open_array(sys.argv[1], mode="r")[:], validate=False)
result = pcoa(D, "fsvd", 2, seed=0).samples
"""


def compared(columns, check):
    """A check of two CSV files, from one of our `columns` that start so and all the script's."""
    import pandas as pd

    def read(ours, theirs):
        found = pd.read_csv(ours).filter(regex=f"^{columns}").to_numpy()
        return check(found.squeeze(), pd.read_csv(theirs, index_col=0).to_numpy().squeeze())

    return read


@case("commands/features-small-csv", 400, "CSV")
@case("commands/features-large-csv", 24_000, "CSV")
@case("commands/features-large-workers", 24_000, "zarr, `--workers 2`")
def features(rows, source):
    import pandas as pd
    import zarr
    from scipy.spatial.distance import cdist

    from benchmarks import feature_calls as calls

    points, labels, target = sheets(rows, 0)
    queries, classes, values = sheets(min(rows, 2000), 1)
    with tempfile.TemporaryDirectory() as folder:
        frame, asked = (pd.DataFrame(each).add_prefix("x") for each in (points, queries))
        labelled = saved_as(source, frame.assign(label=labels), f"{folder}/classes")
        measured = saved_as(source, frame.assign(label=target), f"{folder}/values")
        new = saved_as("CSV", asked, f"{folder}/queries")
        some = points[:10_000]
        distances = cdist(some, some).astype(np.float32)
        zarr.create_array(square := f"{folder}/D.zarr", data=distances, chunks=(2500, 2500))

        def using(result, *functions):
            lines = IMPORTS, *map(inspect.getsource, functions), f"Q = pd.read_csv({new!r}).values"
            return "\n".join([*lines, f"result = {result}"])

        error = partial(calls.metrics.root_mean_squared_error, values)
        mistakes = partial(calls.metrics.zero_one_loss, classes)
        races = {
            "regress": (
                [measured, "--queries", new],
                using("searched_ridge(X, y[:, None], Q)", calls.searched_ridge),
                compared("prediction", calls.errs_no_more(error)),
            ),
            "classify --method kernel": (
                [labelled, "--queries", new],
                using("searched_ridge(X, np.eye(4)[y], Q).argmax(axis=1)", calls.searched_ridge),
                compared("prediction", calls.errs_no_more(mistakes)),
            ),
            "density": (
                [labelled, "--queries", new],
                using(
                    "searched_density(X, Q)",
                    *(on_all_cores, calls.log_densities, calls.searched_density),
                ),
                compared("log_density", calls.as_likely),
            ),
            "cluster --clusters 4": (
                [labelled],
                CLUSTERS,
                compared("cluster", calls.clusters_as_well(labels)),
            ),
            "components --gamma 0.03": (
                [labelled],
                COMPONENTS,
                compared("component", calls.same_axes),
            ),
            "neighbors -k 15 --recall 0.95": (
                [labelled],
                NEIGHBORS,
                compared("distance", lambda a, b: np.mean(a <= b[:, -1:] + 1e-6) > 0.945),
            ),
            "components --precomputed": ([square], SCALING, compared("component", calls.same_axes)),
        }
        figures = []
        for work, ((data, *more), script, check) in races.items():
            name, *options = work.split()
            script = script if data == square else reading(source) + script
            arguments = [name, data, *options, *more]
            figures.append(race_command(work, arguments, script + SAVE, source, rows, check))
    return figures
