"""Four density estimates of one normal sample, and the search that chose the bandwidth.

Run as ``python examples/densities.py [PICTURE]``. It needs matplotlib.
"""

import sys

import numpy as np
from matplotlib.figure import Figure
from scipy.stats import norm

import dkernel as dk

truth = norm(scale=2)
sample = truth.rvs((2000, 1), random_state=0)
axis = np.linspace(-8, 8, 801)

histogram = dk.HistogramDensity().fit(sample)
box = dk.KernelDensity(kernel="box", covariance="identity", adaptive=0).fit(sample)
gaussian = dk.KernelDensity(covariance="identity", adaptive=0).fit(sample)
balls = dk.KNeighborsDensity().fit(sample)
estimates = {
    f"Histogram, {histogram.bins_} bins": histogram,
    f"Box window, edge {box.bandwidth_:.2f}": box,
    f"Gaussian window, deviation {gaussian.bandwidth_:.2f}": gaussian,
    f"Nearest neighbours, k = {balls.n_neighbors_}": balls,
}

figure = Figure(figsize=(12, 6.5), layout="constrained")
panels = figure.subplot_mosaic("abe;cde")
for name, (title, model) in zip("abcd", estimates.items(), strict=True):
    densities = np.exp(model.score_samples(axis[:, None]))
    error = np.trapezoid(abs(densities - truth.pdf(axis)), axis)
    print(f"{title}: integrated absolute error {error:.3f}")
    panels[name].plot(axis, truth.pdf(axis), "k--", linewidth=1, label="true density")
    panels[name].plot(axis, densities, label="estimate")
    panels[name].set(title=title, xlabel="x", ylabel="density", ylim=(0, 0.33))
panels["a"].legend(loc="upper left")

search, trials = panels["e"], gaussian.cv_results_
search.plot(trials["value"], trials["score"], "o-")
search.axvline(gaussian.bandwidth_, color="black", linewidth=1, label="chosen")
search.set_xscale("log", base=2)
search.xaxis.set_major_formatter("{x:g}")
search.set(title="The Gaussian window's trials", xlabel="bandwidth")
search.set_ylabel("mean log likelihood of left-out rows")
search.legend()

picture = sys.argv[1] if len(sys.argv) > 1 else "densities.png"
figure.savefig(picture, dpi=100)
print(f"Drew {picture}")
