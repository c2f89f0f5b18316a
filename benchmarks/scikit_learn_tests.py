"""Run scikit-learn's own tests of its estimators with dkernel's in their place, and count.

    python -m benchmarks.scikit_learn_tests            # further arguments go to pytest

The tests come from the installed package. Only those that build a dkernel estimator are counted.
This module is also the pytest plugin that swaps the classes.
"""

import os
import random
import sys
import tempfile
from collections import Counter, defaultdict
from functools import wraps
from importlib import import_module

import pytest

import dkernel

MODULES = [
    "sklearn.neighbors.tests.test_neighbors",
    "sklearn.neighbors.tests.test_graph",
    "sklearn.neighbors.tests.test_neighbors_pipeline",
    "sklearn.neighbors.tests.test_kde",
    "sklearn.tests.test_kernel_approximation",
    "sklearn.tests.test_kernel_ridge",
    "sklearn.decomposition.tests.test_kernel_pca",
    "sklearn.cluster.tests.test_spectral",
]
#: Where programs import each class from. scikit-learn's own code keeps its own classes, which it
#: has imported by then.
NAMESAKES = {
    "sklearn.neighbors": [
        "NearestNeighbors",
        "KNeighborsTransformer",
        "KNeighborsClassifier",
        "KNeighborsRegressor",
        "KernelDensity",
    ],
    "sklearn.kernel_approximation": ["Nystroem"],
    "sklearn.kernel_ridge": ["KernelRidge"],
    "sklearn.decomposition": ["KernelPCA"],
    "sklearn.cluster": ["SpectralClustering"],
}
#: A test with more parametrisations runs a seeded sample of this many.
MOST_CASES = 150
TARGET = 0.7

built = []
#: For each test, how many of its counted cases passed and failed.
outcomes = defaultdict(Counter)
first_errors = {}


def noting_use(constructor):
    @wraps(constructor)
    def construct(self, *arguments, **options):
        built.append(type(self))
        constructor(self, *arguments, **options)

    return construct


def pytest_sessionstart():
    from sklearn.utils import all_estimators

    all_estimators()  # imports all of scikit-learn
    for module, names in NAMESAKES.items():
        for name in names:
            ours = getattr(dkernel, name)
            ours.__init__ = noting_use(ours.__init__)
            setattr(import_module(module), name, ours)


def name_of(item):
    return f"{item.path.stem}::{item.originalname}"


def pytest_collection_modifyitems(items):
    cases = defaultdict(list)
    for item in items:
        cases[name_of(item)].append(item)
    kept = set()
    for name, group in cases.items():
        kept.update(random.Random(name).sample(group, min(len(group), MOST_CASES)))
    items[:] = [item for item in items if item in kept]


def pytest_runtest_setup(item):
    given = item.callspec.params.values() if hasattr(item, "callspec") else ()
    built[:] = [type(each) for each in given if type(each).__module__.startswith("dkernel")]


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(item, call):
    report = yield
    if call.when == "call" and built and not report.skipped:
        outcomes[name_of(item)][report.outcome] += 1
        if report.failed:
            first_errors.setdefault(name_of(item), " ".join(call.excinfo.exconly().split()))
    return report


def main():
    os.environ["SKLEARN_SKIP_NETWORK_TESTS"] = "1"
    os.environ.setdefault("SKLEARN_RUN_FLOAT32_TESTS", "1")
    with tempfile.TemporaryDirectory() as root:
        options = ["-q", "--tb=no", "-rN", "--disable-warnings", "-c", os.devnull]
        status = pytest.main(
            [*options, "--rootdir", root, "--pyargs", *MODULES, *sys.argv[1:]],
            plugins=[sys.modules[__name__]],
        )
    if status not in (pytest.ExitCode.OK, pytest.ExitCode.TESTS_FAILED) or not outcomes:
        sys.exit("The tests did not run.")
    print("\n| Test | Failed | Of | First error |\n|---|---|---|---|")
    for name, error in first_errors.items():
        print(f"| {name} | {outcomes[name]['failed']} | {outcomes[name].total()} | {error[:200]} |")
    counts = sum(outcomes.values(), Counter())
    share = counts["passed"] / counts.total()
    whole = len(outcomes) - len(first_errors)
    print(f"\n{counts['passed']} of {counts.total()} cases pass ({share:.0%}; {TARGET:.0%} must).")
    print(f"{whole} of {len(outcomes)} tests pass in every case.")
    sys.exit(share < TARGET)


if __name__ == "__main__":
    main()
