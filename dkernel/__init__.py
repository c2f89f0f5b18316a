"""Kernel methods for data whose n×n similarity matrix cannot fit in memory."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from dkernel.errors import AccuracyWarning, InputError, StoreError

__version__ = "0.2.0"

# Each name's module is imported at its first use, so that `import dkernel` costs nothing.
_MODULES = {
    "KernelMatrix": "matrices.computed",
    "StoredMatrix": "matrices.stored",
    "approximate": "lowrank.approximate",
    "compare": "lowrank.compare",
    "LowRank": "lowrank.lowrank",
    "Nystroem": "estimators.nystroem",
    "KernelRidge": "estimators.kernel_ridge",
    "KernelRidgeClassifier": "estimators.kernel_ridge_classifier",
    "KernelPCA": "estimators.kernel_pca",
    "ClassicalMDS": "estimators.classical_mds",
    "SpectralClustering": "estimators.spectral_clustering",
    "NearestNeighbors": "estimators.nearest_neighbors",
    "KNeighborsTransformer": "estimators.neighbors_transformer",
    "KNeighborsClassifier": "estimators.neighbor_predictors",
    "KNeighborsRegressor": "estimators.neighbor_predictors",
    "KernelDensity": "estimators.kernel_density",
    "HistogramDensity": "estimators.histogram_density",
    "KNeighborsDensity": "estimators.neighbors_density",
    "DensityClassifier": "estimators.density_classifier",
    "read_table": "tables.read",
    "progress": "engine.progress",
    "to_zarr": "engine.write",
}

__all__ = ["AccuracyWarning", "InputError", "StoreError", *_MODULES]

if TYPE_CHECKING:  # for editors and type checkers, which cannot follow `__getattr__`
    from dkernel.engine.progress import progress as progress
    from dkernel.engine.write import to_zarr as to_zarr
    from dkernel.estimators.classical_mds import ClassicalMDS as ClassicalMDS
    from dkernel.estimators.density_classifier import DensityClassifier as DensityClassifier
    from dkernel.estimators.histogram_density import HistogramDensity as HistogramDensity
    from dkernel.estimators.kernel_density import KernelDensity as KernelDensity
    from dkernel.estimators.kernel_pca import KernelPCA as KernelPCA
    from dkernel.estimators.kernel_ridge import KernelRidge as KernelRidge
    from dkernel.estimators.kernel_ridge_classifier import (
        KernelRidgeClassifier as KernelRidgeClassifier,
    )
    from dkernel.estimators.nearest_neighbors import NearestNeighbors as NearestNeighbors
    from dkernel.estimators.neighbor_predictors import KNeighborsClassifier as KNeighborsClassifier
    from dkernel.estimators.neighbor_predictors import KNeighborsRegressor as KNeighborsRegressor
    from dkernel.estimators.neighbors_density import KNeighborsDensity as KNeighborsDensity
    from dkernel.estimators.neighbors_transformer import (
        KNeighborsTransformer as KNeighborsTransformer,
    )
    from dkernel.estimators.nystroem import Nystroem as Nystroem
    from dkernel.estimators.spectral_clustering import SpectralClustering as SpectralClustering
    from dkernel.lowrank.approximate import approximate as approximate
    from dkernel.lowrank.compare import compare as compare
    from dkernel.lowrank.lowrank import LowRank as LowRank
    from dkernel.matrices.computed import KernelMatrix as KernelMatrix
    from dkernel.matrices.stored import StoredMatrix as StoredMatrix
    from dkernel.tables.read import read_table as read_table


def __getattr__(name: str) -> Any:
    if name not in _MODULES:
        raise AttributeError(f"module 'dkernel' has no attribute {name!r}")
    value = globals()[name] = getattr(import_module(f"dkernel.{_MODULES[name]}"), name)
    return value


def __dir__() -> list[str]:
    return sorted(__all__)
