"""Kernel methods for data whose n×n similarity matrix cannot fit in memory."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from dkernel.errors import AccuracyWarning, InputError, StoreError

__version__ = "0.1.0"

# Each name's module is imported at its first use, so that `import dkernel` costs nothing.
_MODULES = {
    "KernelMatrix": "matrices.computed",
    "StoredMatrix": "matrices.stored",
    "approximate": "lowrank.approximating",
    "compare": "lowrank.comparing",
    "LowRank": "lowrank.lowrank",
    "Nystroem": "estimators.nystroem",
    "KernelRidge": "estimators.kernel_ridge",
    "KernelPCA": "estimators.kernel_pca",
    "SpectralClustering": "estimators.spectral_clustering",
    "NearestNeighbors": "estimators.nearest_neighbors",
    "KNeighborsTransformer": "estimators.nearest_neighbors",
    "KNeighborsClassifier": "estimators.neighbor_predictors",
    "KNeighborsRegressor": "estimators.neighbor_predictors",
    "KernelDensity": "estimators.kernel_density",
    "HistogramDensity": "estimators.histogram_density",
    "KNeighborsDensity": "estimators.neighbors_density",
    "DensityClassifier": "estimators.density_classifier",
    "read_table": "tables.reading",
    "progress": "engine.progress",
    "to_zarr": "engine.writing",
}

__all__ = ["AccuracyWarning", "InputError", "StoreError", *_MODULES]

if TYPE_CHECKING:
    pass


def __getattr__(name: str) -> Any:
    if name not in _MODULES:
        raise AttributeError(f"module 'dkernel' has no attribute {name!r}")
    value = globals()[name] = getattr(import_module(f"dkernel.{_MODULES[name]}"), name)
    return value


def __dir__() -> list[str]:
    return sorted(__all__)
