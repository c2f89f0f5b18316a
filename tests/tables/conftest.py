import pytest

from dkernel.tables import delimited


@pytest.fixture
def save(tmp_path):
    def save(content, name="table.csv"):
        path = tmp_path / name
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
        return path

    return save


@pytest.fixture(params=["python", "arrow", "small blocks"])
def any_parser(request, monkeypatch):
    """Small files, read as small ones are, as large ones are, and a few lines at a time."""
    if request.param != "python":
        monkeypatch.setattr(delimited, "ARROW_SIZE", 0)
    if request.param == "small blocks":
        monkeypatch.setattr(delimited, "BLOCK_SIZE", 24)
