"""A summary of log densities that go by in blocks."""

import numpy as np

from dkernel.cli.report import Report
from dkernel.tables.write import Columns

_LOWEST = 5


class Scores:
    def __init__(self) -> None:
        self._count = 0
        self._zeros = 0
        self._sum = 0.0
        self._lowest: list[tuple[float, int]] = []

    @staticmethod
    def densities(logs: np.ndarray) -> np.ndarray:
        with np.errstate(over="ignore"):
            return np.exp(logs, dtype=np.float64)

    def add(self, block: Columns) -> None:
        logs = block["log_density"]
        positive = logs[logs > -np.inf]
        self._count = self._count + len(logs)
        self._zeros = self._zeros + len(logs) - len(positive)
        self._sum += float(positive.sum(dtype=np.float64))
        low = np.argsort(logs, kind="stable")[:_LOWEST]
        pairs = zip(logs[low].tolist(), block["row"][low].tolist(), strict=True)
        self._lowest = sorted([*self._lowest, *pairs])[:_LOWEST]

    def describe(self, report: Report, what: str) -> None:
        scored = self._count - self._zeros
        rows = [row for _, row in self._lowest]
        mean = self._sum / scored if scored else np.nan
        report.facts |= {"mean_log_density": mean, "zero_densities": self._zeros}
        if scored:
            report.say(f"Mean log density: {mean:.5g}, over {scored:,} {what}")
        if self._zeros:
            report.say(f"Zero density: {self._zeros:,} {what}")
        report.say(f"Lowest: rows {', '.join(map(str, rows))}", lowest_rows=rows)
