"""One tiny training set-up in each format, with the same ways to damage it."""

import pytest

from darkroast.caffe.records import sources
from tests.faults.setups import CaffeSetup, DarknetSetup

SETUPS = {"caffe": CaffeSetup, "darknet": DarknetSetup}


@pytest.fixture
def in_process(monkeypatch):
    """For faults that crash nothing, so that no child need be started."""
    monkeypatch.setattr(sources, "run_isolated", lambda function, *given: function(*given))


@pytest.fixture(params=SETUPS)
def setup(request, tmp_path, in_process):
    return SETUPS[request.param](tmp_path)


@pytest.fixture
def darknet(tmp_path):
    return DarknetSetup(tmp_path)
