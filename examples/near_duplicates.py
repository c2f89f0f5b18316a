"""Find sentences that say nearly the same, exact copies included.

    python examples/near_duplicates.py                      a few sentences of its own
    python examples/near_duplicates.py sentences.txt        one a line
    python examples/near_duplicates.py sentences.txt embeddings.npy

Without embeddings, sentences are compared by the sets of their five-letter pieces. With them, a row
for each line from a model such as all-MiniLM-L6-v2, they are compared by meaning. For a list that
does not fit in memory, use `dkernel neighbors embeddings.npy --metric cosine --radius 0.05`.
"""

import sys
from pathlib import Path

import numpy as np
from scipy.sparse.csgraph import connected_components
from sklearn.feature_extraction.text import HashingVectorizer

import dkernel as dk

SENTENCES = """The parcel arrived two days late and the box was torn.
Please reset my password, I cannot log in.
The parcel arrived two days late, and the box was torn!
What are your opening hours on Sundays?
Please reset my password, I cannot log in.
The parcel arrived three days late and the box was torn.
The battery lasts about four hours."""

files = sys.argv[1:] if __name__ == "__main__" else []
sentences = (Path(files[0]).read_text("utf-8") if files else SENTENCES).splitlines()
if files[1:]:
    points, model = np.load(files[1]), dk.NearestNeighbors(radius=0.05, metric="cosine")
else:
    pieces = HashingVectorizer(analyzer="char", ngram_range=(5, 5), alternate_sign=False)
    points, model = pieces.transform(sentences), dk.NearestNeighbors(radius=0.4, metric="jaccard")

# A graph of ones keeps exact copies, whose distance of zero `nonzero()` would drop.
_, groups = connected_components(model.fit(points).radius_neighbors_graph(), directed=False)
sizes = np.bincount(groups)
print(f"{(sizes > 1).sum():,} groups hold {sizes[sizes > 1].sum():,} of {len(groups):,} sentences.")
for group in np.argsort(-sizes, kind="stable")[: min(5, (sizes > 1).sum())]:
    print(f"\n{sizes[group]} alike:")
    for line in np.flatnonzero(groups == group)[:4]:
        print(f"  {line + 1}: {sentences[line]}")
