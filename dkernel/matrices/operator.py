"""What SciPy's `aslinearoperator` and its solvers ask of a matrix."""

from abc import abstractmethod
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from dkernel.matrices.public import Public

#: The members that it adds to a class's public ones.
OPERATOR = "matvec", "matmat", "rmatvec", "rmatmat"


class Operator(Public):
    """Products as NumPy arrays, whatever holds the matrix."""

    __array_ufunc__ = None

    @abstractmethod
    def __matmul__(self, vectors: Any) -> Any: ...

    @abstractmethod
    def transposed(self) -> "Operator": ...

    def matvec(self, vectors: ArrayLike) -> np.ndarray:
        """The product with a vector, or with the columns of a matrix, computed at once.

        With `rmatvec` it makes this a linear operator for ``scipy.sparse.linalg``.

        Parameters
        ----------
        vectors : array-like of shape (n_columns,) or (n_columns, n_vectors)

        Returns
        -------
        ndarray of shape (n_rows,) or (n_rows, n_vectors)

        Examples
        --------
        >>> from scipy.sparse.linalg import aslinearoperator
        >>> import dkernel as dk
        >>> aslinearoperator(dk.StoredMatrix([[2.0, 1.0], [0.0, 2.0]])).T @ [1, 1]
        array([2., 3.])
        """
        product = self @ vectors
        return product if isinstance(product, np.ndarray) else product.compute()

    def rmatvec(self, vectors: ArrayLike) -> np.ndarray:
        """`matvec` of the transpose.

        Parameters
        ----------
        vectors : array-like of shape (n_rows,) or (n_rows, n_vectors)

        Returns
        -------
        ndarray of shape (n_columns,) or (n_columns, n_vectors)
        """
        return self.transposed().matvec(vectors)

    matmat = matvec
    rmatmat = rmatvec
