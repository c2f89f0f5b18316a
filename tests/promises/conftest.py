import pytest
import scipy.linalg  # noqa: F401  SciPy brings a BLAS of its own
from threadpoolctl import threadpool_limits


@pytest.fixture(scope="module", autouse=True)
def threaded_blas():
    """As users have it. Elsewhere in the suite, BLAS has one thread."""
    with threadpool_limits(2, "blas"):
        yield
