"""One job of each family, on which the promises are tested."""

import dask
import numpy as np

import dkernel as dk


def approximation(points, target, method="adaptive"):
    result = dk.approximate(dk.KernelMatrix(points), n_columns=25, method=method)
    return result.indices, result.factor, result.estimate_error().value


JOBS = {
    "adaptive": approximation,
    "ikbla": lambda points, target: approximation(points, target, "ikbla"),
    "neighbours": lambda points, target: dk.NearestNeighbors(4).fit(points).kneighbors(),
    "density": lambda points, target: [dk.KernelDensity().fit(points).score_samples()],
    "rough density": lambda points, target: [
        dk.KernelDensity(bandwidth=0.3, rtol=0.01).fit(points).score_samples(points)
    ],
    "histogram": lambda points, target: [dk.HistogramDensity().fit(points).score_samples(points)],
    "ridge": lambda points, target: [
        dk.KernelRidge("cv", n_columns=25).fit(points, target).predict(points)
    ],
    "components": lambda points, target: [dk.KernelPCA(2, n_columns=25).fit_transform(points)],
    "clusters": lambda points, target: [dk.SpectralClustering(2, n_columns=25).fit(points).labels_],
}


def answers(name, points, target):
    return [np.asarray(each) for each in dask.compute(*JOBS[name](points, target))]
