import pytest

from dkernel.tables import delimited


@pytest.fixture
def save(tmp_path):
    def save(content, name="table.csv"):
        path = tmp_path / name
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
        return path

    return save


@pytest.fixture(params=["one block", "small blocks"])
def any_block_size(request, monkeypatch):
    """Small files, read whole and a few lines at a time."""
    if request.param == "small blocks":
        monkeypatch.setattr(delimited, "BLOCK_SIZE", 24)
