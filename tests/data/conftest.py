import pytest
from data_probe.probe import Probe


@pytest.fixture
def probe(program, tmp_path):
    """Looks for named data sets only in the test's own folders and the system's."""
    probe = Probe(program, tmp_path)
    probe.env.update(
        TAHR_DATA=str(tmp_path / "chosen"),
        HOME=str(tmp_path / "home"),
        KERAS_HOME="",
        XDG_CACHE_HOME="",
    )
    return probe
