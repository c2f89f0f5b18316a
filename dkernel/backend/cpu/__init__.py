"""The tiles: one all-pairs loop over SIMD vectors, and the stages that it is assembled from."""
