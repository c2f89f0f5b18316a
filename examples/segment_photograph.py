"""Segment two photographs by spectral clustering of their pixels' colours and places.

Each has 273,280 pixels, whose whole similarity matrix would take 600 GB.
Run as ``python examples/segment_photograph.py [FOLDER]``. It needs matplotlib.
"""

import sys
from pathlib import Path

import numpy as np
from matplotlib.figure import Figure
from sklearn.datasets import load_sample_image

import dkernel as dk

folder = Path(sys.argv[1] if len(sys.argv) > 1 else ".")
folder.mkdir(parents=True, exist_ok=True)
figure = Figure(figsize=(13, 6.2), layout="constrained")

for panels, (name, count) in zip(
    figure.subplots(2, 3), {"china.jpg": 6, "flower.jpg": 4}.items(), strict=True
):
    image = load_sample_image(name) / 255
    colours = image.reshape(-1, 3)
    # Crossing the picture counts for half as much as going from no red to full red.
    places = np.indices(image.shape[:2]).reshape(2, -1).T / (2 * image.shape[1])
    model = dk.SpectralClustering(count, n_columns=200)
    labels = model.fit_predict(np.column_stack([colours, places]))
    print(f"{name}: gamma {model.gamma_:.1f}, segments of {np.bincount(labels).tolist()} pixels")

    means = np.array([colours[labels == label].mean(axis=0) for label in range(count)])
    segments = labels.reshape(image.shape[:2])
    panels[0].imshow(image)
    panels[1].imshow(segments, cmap="tab10", vmin=0, vmax=9, interpolation="nearest")
    panels[2].imshow(means[segments])
    titles = name, f"{count} segments", "Each in its mean colour"
    for panel, title in zip(panels, titles, strict=True):
        panel.set(title=title, xticks=[], yticks=[])

figure.savefig(picture := folder / "segment_photograph.png", dpi=100)
print(f"Saved {picture}")
