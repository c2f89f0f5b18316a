"""Give t-SNE a graph of neighbours from dkernel, in place of its own search, and draw digits.png.

UMAP takes the same neighbours as arrays, each row being its own first:

    distances, indices = dk.NearestNeighbors(15, recall=0.99).fit(X).kneighbors(X)
    umap.UMAP(n_neighbors=15, precomputed_knn=(indices, distances)).fit_transform(X)
"""

import matplotlib.pyplot as plt
from sklearn.datasets import load_digits
from sklearn.manifold import TSNE

import dkernel as dk

PERPLEXITY = 10

X, y = load_digits(n_class=4, return_X_y=True)
# t-SNE looks at 3 × perplexity + 1 neighbours. The recall matters only for larger sets.
graph = dk.KNeighborsTransformer(3 * PERPLEXITY + 1, recall=0.99).fit_transform(X)
tsne = TSNE(
    perplexity=PERPLEXITY, metric="precomputed", init="random", max_iter=300, random_state=0
)
plane = tsne.fit_transform(graph)

agreeing = (dk.KNeighborsClassifier().fit(plane, y).predict() == y).mean()
print(f"In the plane, {agreeing:.1%} of {len(y)} digits lie among their own kind.")
plt.scatter(*plane.T, c=y, s=6)
plt.savefig("digits.png")
