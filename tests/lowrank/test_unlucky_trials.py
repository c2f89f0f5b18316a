from types import SimpleNamespace

import numpy as np

from dkernel.lowrank.tolerance import fewest_columns


def test_one_unlucky_draw_does_not_end_the_search():
    """60 columns suffice, but the first count tried above that falls short."""
    unlucky = []

    def build(count):
        error = np.exp(np.interp(count, [16, 48, 60, 130], np.log([110, 6.5, 1, 0.02])))
        if count >= 80 and not unlucky:
            unlucky.append(count)
            error = 1.5
        return SimpleNamespace(n_columns=count), error

    assert fewest_columns(build, 1.0, 2000, 10_000).n_columns <= 66
    assert unlucky
