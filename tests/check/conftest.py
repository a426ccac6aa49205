import pytest


@pytest.fixture(autouse=True)
def _in_its_own_folder(tmp_path_factory, monkeypatch):
    """A relative path, such as Darknet's backup folder, is tried against the working folder."""
    monkeypatch.chdir(tmp_path_factory.mktemp("working"))
