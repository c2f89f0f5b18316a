"""Dropping, one by one, the candidate whose loss adds least to the trace of the residual.

With H the inverse of the candidates' core, and M the Gram matrix of the weights by which they
interpolate all rows, dropping candidate i adds Mᵢᵢ / Hᵢᵢ.
"""

import numpy as np

_SHORTLIST = 64


def _drop(inverse: np.ndarray, gram: np.ndarray, going: list) -> tuple[np.ndarray, ...]:
    staying = np.setdiff1d(np.arange(len(inverse)), going)
    shares = np.linalg.solve(inverse[np.ix_(going, going)], inverse[np.ix_(going, staying)])
    cross = gram[np.ix_(going, staying)] - gram[np.ix_(going, going)] @ shares / 2
    part = shares.T @ cross
    new = inverse[np.ix_(staying, staying)] - shares.T @ inverse[np.ix_(going, staying)]
    return new, gram[np.ix_(staying, staying)] - part - part.T, staying


def thin(inverse: np.ndarray, gram: np.ndarray, count: int) -> np.ndarray:
    kept = np.arange(len(inverse))
    while len(kept) > count:
        short = np.argsort(gram.diagonal() / inverse.diagonal(), kind="stable")[:_SHORTLIST]
        h, m = inverse[np.ix_(short, short)], gram[np.ix_(short, short)]
        gone, going = np.zeros(len(short)), []
        for _ in range(min(len(kept) - count, max(1, len(short) // 3))):
            at = np.argmin(m.diagonal() / (h.diagonal() + gone) + 1e300 * gone)
            share = h[at] / h[at, at]
            part = np.outer(share, m[at] - m[at, at] / 2 * share)
            h -= np.outer(share, h[at])
            m -= part + part.T
            gone[at] = 1
            going.append(short[at])
        inverse, gram, staying = _drop(inverse, gram, going)
        kept = kept[staying]
    return kept
