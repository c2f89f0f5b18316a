"""BLAS without the GIL, Gram matrices and small eigenproblems."""
