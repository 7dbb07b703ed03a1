import pytest
from data_probe.probe import Probe


@pytest.fixture
def probe(program, tmp_path):
    return Probe(program, tmp_path)
