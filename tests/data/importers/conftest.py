import pytest


@pytest.fixture
def root(tmp_path):
    """The dataset's directory."""
    return tmp_path / "dataset"


@pytest.fixture
def output(tmp_path):
    return tmp_path / "rows.jsonl"
