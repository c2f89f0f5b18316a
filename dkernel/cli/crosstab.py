"""How often each label meets each prediction or cluster."""

from collections import Counter
from math import comb
from typing import TypeAlias

import numpy as np

from dkernel.cli.report import Report

#: A table with more rows or columns is left to the JSON report.
_MOST = 30

Label: TypeAlias = str | float


def _name(value: Label) -> str:
    """The same for a label whether its file made it text, an integer or a float."""
    return str(int(value) if isinstance(value, float) and value.is_integer() else value)


class Crosstab:
    def __init__(self) -> None:
        self._counts: Counter[tuple[Label, Label]] = Counter()

    def add(self, labels: np.ndarray, found: np.ndarray) -> None:
        self._counts.update(zip(labels.tolist(), found.tolist(), strict=True))

    @property
    def total(self) -> int:
        return self._counts.total()

    @property
    def agreeing(self) -> int:
        return sum(count for (a, b), count in self._counts.items() if _name(a) == _name(b))

    def _margin(self, side: int) -> Counter[Label]:
        margin: Counter[Label] = Counter()
        for pair, count in self._counts.items():
            margin[pair[side]] += count
        return margin

    def adjusted_rand_index(self) -> float:
        """Hubert and Arabie's (1985), from the counts, since the rows are not held."""
        both, first, second = (
            sum(comb(count, 2) for count in counts.values())
            for counts in (self._counts, self._margin(0), self._margin(1))
        )
        chance = first * second / max(comb(self.total, 2), 1)
        room = (first + second) / 2 - chance
        return (both - chance) / room if room else 1.0

    def describe(self, report: Report, key: str, across: str, square: bool = False) -> None:
        """If `square`, every label has a column too, so that agreement lies on the diagonal."""
        counts: dict[str, dict[str, int]] = {}
        for (label, found), count in sorted(self._counts.items()):
            counts.setdefault(_name(label), {})[_name(found)] = count
        report.facts[key] = counts
        columns = [
            *dict.fromkeys([*(counts if square else ()), *map(_name, sorted(self._margin(1)))])
        ]
        if max(len(counts), len(columns)) > _MOST:
            report.say(f"With more than {_MOST} classes, the {key} table is shown only by --json.")
        else:
            rows = [[name, *(row.get(each, 0) for each in columns)] for name, row in counts.items()]
            report.table([f"label \\ {across}", *columns], rows)
