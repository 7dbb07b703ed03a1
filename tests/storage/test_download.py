"""Downloads, from a loopback server alone."""

import hashlib
import random

import pytest
from data_probe.server import loopback_server, self_signed

BODY = random.Random(0).randbytes(300_000)
HASH = hashlib.sha256(BODY).hexdigest()


@pytest.fixture
def server():
    with loopback_server() as server:
        yield server


def redirect(path):
    return lambda handler: handler.reply(302, b"moved", {"Location": path, "Content-Length": 5})


def stall(handler):
    handler.server.closing.wait()


@pytest.mark.parametrize("total", [len(BODY), 0])
def test_follows_a_redirect_and_reports_progress(probe, server, tmp_path, total):
    server.pages["/a"] = redirect("/b")
    server.pages["/b"] = BODY if total else lambda handler: handler.reply(200, BODY, {})
    probe("download", f"{server.url}/a", HASH, "cache/file", len(BODY), 20)
    assert (tmp_path / "cache/file").read_bytes() == BODY
    calls = [tuple(map(int, line.split()[1:])) for line in probe.messages.splitlines()]
    assert calls[-1] == (len(BODY), len(BODY))
    assert {call[1] for call in calls[:-1]} == {total}
    assert [call[0] for call in calls] == sorted(call[0] for call in calls)


@pytest.mark.parametrize(
    ("page", "cause"),
    [
        pytest.param(None, "404", id="missing"),
        pytest.param(BODY[::-1], f"not {HASH}", id="wrong hash"),
        pytest.param(BODY * 2, "larger than the limit", id="too large"),
        pytest.param(lambda h: h.reply(200, BODY * 2, {}), "larger than the limit", id="endless"),
        pytest.param(
            lambda h: h.reply(200, BODY[:9], {"Content-Length": len(BODY)}), "299991", id="cut off"
        ),
        pytest.param(redirect("/a"), "redirects", id="redirect loop"),
        pytest.param(stall, "slow", id="silent"),
    ],
)
def test_a_failed_download_leaves_the_old_file(probe, server, tmp_path, page, cause):
    server.pages["/a"] = page
    (tmp_path / "file").write_text("old")
    timeout = 1 if page is stall else 20
    message = probe.refusal("download", f"{server.url}/a", HASH, "file", len(BODY), timeout)
    assert f"{server.url}/a: cannot be downloaded" in message
    assert cause in message.splitlines()[-1]
    assert [path.name for path in tmp_path.iterdir()] == ["file"]
    assert (tmp_path / "file").read_text() == "old"


@pytest.mark.parametrize("variable", ["SSL_CERT_FILE", "CURL_CA_BUNDLE"])
def test_a_private_authority_is_trusted_only_if_named(probe, tmp_path, monkeypatch, variable):
    monkeypatch.delenv("CURL_CA_BUNDLE", raising=False)
    with loopback_server(self_signed(tmp_path)) as server:
        server.pages["/a"] = BODY
        command = "download", f"{server.url}/a", HASH, "file", len(BODY), 20
        assert "certificate" in probe.refusal(*command)
        monkeypatch.setenv(variable, str(tmp_path / "cert.pem"))
        probe(*command)
    assert (tmp_path / "file").read_bytes() == BODY


def test_only_http_is_spoken(probe, tmp_path):
    (tmp_path / "local").write_bytes(BODY)
    message = probe.refusal("download", (tmp_path / "local").as_uri(), HASH, "file", len(BODY), 20)
    assert '"file"' in message
    assert not (tmp_path / "file").exists()
