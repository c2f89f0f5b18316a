"""The options that `classify` and `regress` share."""

from dataclasses import dataclass
from typing import Annotated, Any, Literal

from typer import Option

from dkernel.cli.options import Distances, Metric, Power, Precomputed, number_or_word, option
from dkernel.cli.places import Angles
from dkernel.errors import InputError
from dkernel.parameters import integer

Method = Annotated[
    Literal["neighbors", "kernel"],
    Option(help="The nearest neighbours, or ridge regression with a kernel that is learnt."),
]
Scaling = Annotated[
    Literal["standard", "minmax", "none"] | None,
    Option(help="Scale each feature. By default, neighbours take standard or none, as errs less."),
]


@dataclass(frozen=True)
class NeighborOptions:
    k: Annotated[
        str | None,
        option("K|cv", "The neighbours. By default chosen on a sample; with cv, on all.", "-k"),
    ] = None
    weights: Annotated[
        Literal["uniform", "distance"], Option(help="Whether nearer neighbours count for more.")
    ] = "uniform"
    metric: Metric = "euclidean"
    p: Power = 2
    angles: Angles = None
    precomputed: Precomputed = False
    distances: Distances = None
    labels: Annotated[
        str | None, option("FILE", "The table of points whose labels are a matrix's.")
    ] = None

    @property
    def count(self) -> int | None:
        if self.k is None or self.k == "cv":
            return None
        return integer("-k", number_or_word(self.k), alternative="cv")

    def check(self, method: str, scale: str | None) -> dict[str, Any]:
        """Refuse what does not go together. Gives the keywords of `fit_neighbors`."""
        from dkernel.cli.inputs import metric_keywords

        if method == "kernel" and self != NeighborOptions():
            raise InputError(
                "-k, --weights, --metric, --p, --angles and the options of a matrix belong to the "
                "neighbours. Add --method neighbors."
            )
        measure = metric_keywords(self.metric, self.p, None if scale == "none" else scale)
        return measure | {"weights": self.weights, "n_neighbors": self.count or "cv"}
