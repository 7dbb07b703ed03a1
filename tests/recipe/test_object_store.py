"""S3 URLs as exports, models and data, against a real MinIO. One file, so that one is started."""

import base64
import hashlib
import io
import itertools
import json
import os
import re
import shlex
import socket
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, datetime, timedelta
from pathlib import Path
from urllib.parse import parse_qs

import pytest
from cli.files import snapshot, weights
from data_probe.server import loopback_server, self_signed
from minio.credentials import AssumeRoleProvider
from recipe.proxy import BUSY, CUT, DROP, LOSE, Proxy

from minio_server import REGION, NoMinioError, minio_server

NUMBERS = itertools.count()
NO_KEYS = dict.fromkeys(["AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY"], "")
LARGE = "model.layers.0.Dense.units=300000"  # 12 MB of weights, which is two parts.


def lacks(reason):
    (pytest.fail if os.environ.get("CI") else pytest.skip)(reason)


@pytest.fixture(scope="module")
def store(tmp_path_factory):
    try:
        with minio_server(tmp_path_factory.mktemp("minio")) as running:
            yield running
    except NoMinioError as error:
        lacks(str(error))


class Bucket:
    def __init__(self, store):
        self.store, self.name = store, f"bucket-{next(NUMBERS)}"
        self.url = f"s3://{self.name}"
        self.client = store.client()
        self.client.make_bucket(bucket_name=self.name)
        self.earlier_uploads = self.all_uploads()

    def put(self, key, content):
        data = io.BytesIO(content)
        self.client.put_object(
            bucket_name=self.name, object_name=key, data=data, length=len(content)
        )

    def objects(self, prefix=""):
        found = self.store.objects(self.name, prefix)
        return {key.removeprefix(prefix): content for key, content in found.items()}

    def open_uploads(self):
        """Those begun since the bucket was made: MinIO lists those of all its buckets."""
        return self.all_uploads() - self.earlier_uploads

    def all_uploads(self):
        listed = self.client._list_multipart_uploads(bucket_name=self.name).uploads
        return {upload.upload_id for upload in listed}

    def export(self, prefix="m"):
        return f"--set=export={{format: saved-model, to: '{self.url}/{prefix}'}}"


@pytest.fixture
def bucket(store, monkeypatch, tmp_path_factory):
    for name, value in store.environment.items():
        monkeypatch.setenv(name, value)
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path_factory.mktemp("cache")))
    return Bucket(store)


@pytest.fixture
def proxy(store, bucket, monkeypatch):
    with Proxy(store.port) as running:
        monkeypatch.setenv("AWS_ENDPOINT_URL", running.url)
        yield running


@pytest.fixture
def model(train, tmp_path):
    train()
    return tmp_path / "run/model.keras"


def outputs(result):
    events = map(json.loads, result.stdout.splitlines())
    return [event["output"] for event in events if event["event"] == "export"]


def version_of(tahr, model, bucket):
    """What a whole version holds, from an export that nothing disturbs."""
    direct = bucket.store.environment
    tahr("export", model, "--format", "saved-model", "--to", f"{bucket.url}/whole", env=direct)
    return bucket.objects("whole/1/")


def test_a_run_exports_every_format_once(tahr, train, bucket, tmp_path):
    bucket.put("m/9/saved_model.pb", b"old")
    bucket.put("m/notes/10", b"no version")
    odd = "a b+c%2F&é=?#/net.onnx"
    exports = [{"format": "saved-model", "to": f"{bucket.url}/m/"}, f"{bucket.url}/{odd}"]
    flags = ["--output", f"{bucket.url}/w.keras", "--set", "export=" + json.dumps(exports)]
    result = train("", *flags)
    assert outputs(result) == [f"{bucket.url}/{key}" for key in ("w.keras", "m/10", odd)]
    assert json.loads(result.stdout.splitlines()[-1])["event"] == "evaluate"

    tahr("export", "run/model.keras", "--to", "net.onnx")
    found = bucket.objects()
    assert found[odd] == (tmp_path / "net.onnx").read_bytes()
    assert weights(io.BytesIO(found["w.keras"])) == weights(tmp_path / "run/model.keras")
    assert {key.split("/")[1] for key in bucket.objects() if key[:2] == "m/"} == {
        "9",
        "10",
        "notes",
    }
    assert not bucket.open_uploads()

    assert outputs(train("--resume", *flags)) == []
    assert bucket.objects() == found
    assert outputs(train("--resume --epochs 2", *flags))[1] == f"{bucket.url}/m/11"


def test_models_recipes_and_data_are_read(tahr, model, bucket, proxy, tmp_path):
    for path in (model, tmp_path / "data.npz", tmp_path / "small.yaml"):
        bucket.put(f"in put/{path.name}", path.read_bytes())
    folder = f"{bucket.url}/in put"
    expected = tahr.events("evaluate", model, "--data", "data.npz:train")
    remote = ["evaluate", f"{folder}/model.keras", "--data", f"{folder}/data.npz:train"]
    assert tahr.events(*remote) == expected

    proxy.requests.clear()
    assert tahr.events(*remote) == expected
    assert {request.split()[0] for request in proxy.requests} == {"HEAD"}

    (tmp_path / "data.npz").unlink()
    tahr("train", f"{folder}/small.yaml", "--run-dir", "again")
    assert weights(tmp_path / "again/model.keras") == weights(model)
    assert f"{folder}/data.npz" in (tmp_path / "again/resolved.yaml").read_text()
    flags = ["--weights", f"{folder}/model.keras", "--data", f"{folder}/data.npz:train"]
    assert tahr.events("evaluate", "small.yaml", *flags) == expected

    for missing in (f"{folder}/none.npz", f"{folder}/data", "s3://absent/data.npz"):
        assert missing in tahr("evaluate", model, "--data", missing, status=2).stderr


def test_a_folder_is_mirrored_through_many_pages(tahr, bucket, proxy):
    texts = {f"texts/{kind}/{n} + é.txt": kind for kind in ("bad", "good") for n in range(501)}
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(lambda key: bucket.put(key, texts[key].encode()), texts))
    bucket.put("texts/good/", b"")
    bucket.put("texts-2/other/0.txt", b"beside the folder")
    layers = "[Embedding: {input_dim: 9, output_dim: 2}, Flatten, Dense: {units: 2}]"
    flags = ["--set", f"model={{input: [2], layers: {layers}}}", "--data", f"{bucket.url}/texts"]
    assert tahr.events("train", "small.yaml", *flags)[0]["samples"] == 1002
    assert any("continuation-token" in request for request in proxy.requests)

    bucket.client.remove_object(bucket_name=bucket.name, object_name="texts/bad/0 + é.txt")
    bucket.put("texts/bad/1 + é.txt", b"BAD")
    proxy.requests.clear()
    assert tahr.events("train", "small.yaml", *flags)[0]["samples"] == 1001
    assert sum(".txt" in request and "?" not in request for request in proxy.requests) == 1


def test_a_listing_cannot_write_outside_the_cache(tahr, model, bucket, proxy):
    page = b"<ListBucketResult><Contents><Key>d/../../x</Key></Contents></ListBucketResult>"
    proxy.fault = lambda request: (200, page) if "list-type" in request.path else None
    assert "d/../../x" in tahr("evaluate", model, "--data", f"{bucket.url}/d", status=2).stderr


def test_a_broken_download_goes_on_where_it_stopped(tahr, model, bucket, proxy, tmp_path):
    bucket.put("data.npz", (tmp_path / "data.npz").read_bytes())
    faults, ranges = iter([CUT, BUSY, CUT]), []

    def fault(request):
        if request.command == "GET":
            ranges.append(request.headers["Range"])
            return next(faults, None)

    proxy.fault = fault
    found = tahr.events("evaluate", model, "--data", f"{bucket.url}/data.npz")
    assert found == tahr.events("evaluate", model, "--data", "data.npz")
    assert ranges[0] is None and ranges[1] == ranges[2] != ranges[3]


def temporary_keys(store, actions):
    statement = {"Effect": "Allow", "Action": actions, "Resource": ["arn:aws:s3:::*"]}
    keys = AssumeRoleProvider(
        sts_endpoint=store.environment["AWS_ENDPOINT_URL"],
        access_key=store.key,
        secret_key=store.secret,
        region=REGION,
        policy=json.dumps({"Version": "2012-10-17", "Statement": [statement]}),
    ).retrieve()
    return {
        "AWS_ACCESS_KEY_ID": keys.access_key,
        "AWS_SECRET_ACCESS_KEY": keys.secret_key,
        "AWS_SESSION_TOKEN": keys.session_token,
    }


def test_a_wrong_target_is_found_before_training(train, store, bucket, tmp_path):
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        nobody = f"127.0.0.1:{closed.getsockname()[1]}"
        good = f"{bucket.url}/m"
        cases = [
            (good, {"AWS_SECRET_ACCESS_KEY": "a-wrong-secret"}, "the secret key is wrong"),
            (good, {"AWS_ACCESS_KEY_ID": "nobody"}, "the access key is unknown"),
            (good, {"AWS_SECRET_ACCESS_KEY": ""}, "AWS_SECRET_ACCESS_KEY is not set"),
            (good, temporary_keys(store, ["s3:GetObject", "s3:ListBucket"]), "access is denied"),
            (good, {"AWS_ENDPOINT_URL": f"http://{nobody}"}, nobody),
            (good, {"AWS_ENDPOINT_URL": f"http://me:a-wrong-secret@{nobody}"}, "password"),
            ("s3://absent/m", {}, "there is no bucket 'absent'"),
            (f"s3://me:a-wrong-secret@{bucket.name}/m", {}, "no keys"),
            ("s3:///m", {}, "s3://BUCKET/KEY"),
            ("${UNSET_BASE_PATH}", {}, "UNSET_BASE_PATH"),
            ("${EMPTY}", {"EMPTY": ""}, "empty"),
        ]
        before = snapshot(tmp_path)
        for (to, env, words), kind in zip(cases, itertools.cycle(["saved-model", "onnx"])):
            result = train("", f"--set=export={{format: {kind}, to: '{to}'}}", env=env, status=2)
            assert words in result.stderr and "a-wrong-secret" not in result.stderr
            assert result.stdout == "" and snapshot(tmp_path) == before
    assert not bucket.objects()


def test_credentials_come_from_the_file(tahr, model, store, bucket):
    unset = dict(NO_KEYS)
    export = ["export", model, "--to", f"{bucket.url}/m.keras"]
    file = model.with_name("credentials")
    file.write_text(
        "[default]\r\naws_access_key_id=other\r\naws_secret_access_key=other\r\n; A comment\r\n"
        f"[work]\r\nAWS_ACCESS_KEY_ID = {store.key}\r\naws_secret_access_key = {store.secret}\r\n"
    )
    unset["AWS_SHARED_CREDENTIALS_FILE"] = str(file)
    assert "'default'" in tahr(*export, env=unset, status=2).stderr
    tahr(*export, env=unset | {"AWS_PROFILE": "work"})
    assert list(bucket.objects()) == ["m.keras"]


class Issuer:
    """Hands out the store's temporary keys on loopback, in each of AWS's ways."""

    def __init__(self, store, server, folder):
        self.store, self.server, self.folder = store, server, folder
        self.lifetime = timedelta(hours=1)
        self.tokens = []
        (folder / "token").write_text("a proof/+\n")

    def issue(self, token_name):
        key, secret, token = temporary_keys(self.store, ["s3:*"]).values()
        self.tokens.append(token)
        end = (datetime.now(UTC) + self.lifetime).isoformat()
        return {"AccessKeyId": key, "SecretAccessKey": secret, token_name: token, "Expiration": end}

    def serve(self, path, is_allowed, answer):
        self.server.pages[path] = lambda request: (
            request.reply(200, answer().encode(), {})
            if is_allowed(request)
            else request.reply(403, b"a proof/+", {})
        )

    def profile(self, text):
        (self.folder / "config").write_text(text)
        return {"AWS_CONFIG_FILE": str(self.folder / "config")}

    def process(self):
        (self.folder / "my keys").write_text(
            json.dumps({"Version": 1} | self.issue("SessionToken"))
        )
        return self.profile(f'[default]\ncredential_process = cat "{self.folder}/my keys"\n')

    def container(self):
        self.serve(
            "/role",
            lambda request: request.headers["Authorization"] == "a proof/+",
            lambda: json.dumps(self.issue("Token")),
        )
        return {
            "AWS_CONTAINER_CREDENTIALS_FULL_URI": f"{self.server.url}/role",
            "AWS_CONTAINER_AUTHORIZATION_TOKEN_FILE": str(self.folder / "token"),
        }

    def instance(self):
        def has_session(request):
            return request.headers["X-aws-ec2-metadata-token"] == "session"

        roles = "/latest/meta-data/iam/security-credentials/"
        self.serve("/latest/api/token", lambda request: request.command == "PUT", lambda: "session")
        self.serve(roles, has_session, lambda: "trainer\n")
        self.serve(roles + "trainer", has_session, lambda: json.dumps(self.issue("Token")))
        return {"AWS_EC2_METADATA_SERVICE_ENDPOINT": self.server.url}

    def web_identity(self):
        action = "AssumeRoleWithWebIdentity"

        def is_allowed(request):
            form = parse_qs(request.body.decode())
            sent = [form[name][0] for name in ("Action", "RoleArn", "WebIdentityToken")]
            return sent == [action, "arn:aws:iam::1:role/a", "a proof/+"]

        def answer():
            fields = "".join(f"<{k}>{v}</{k}>" for k, v in self.issue("SessionToken").items())
            result = f"<{action}Result><Credentials>{fields}</Credentials></{action}Result>"
            return f"<{action}Response>{result}</{action}Response>"

        self.serve("/", is_allowed, answer)
        return {
            "AWS_WEB_IDENTITY_TOKEN_FILE": str(self.folder / "token"),
            "AWS_ROLE_ARN": "arn:aws:iam::1:role/a",
            "AWS_ENDPOINT_URL_STS": self.server.url,
        }


@pytest.fixture
def issuer(store, tmp_path):
    with loopback_server() as server:
        yield Issuer(store, server, tmp_path)


def tokens_seen(proxy, expired=lambda token: False):
    seen = []

    def fault(request):
        seen.append(request.headers["x-amz-security-token"])
        return (400, b"<Error><Code>ExpiredToken</Code></Error>") if expired(seen[-1]) else None

    proxy.fault = fault
    return seen


@pytest.mark.parametrize("way", ["process", "web_identity", "container", "instance"])
def test_temporary_credentials_are_fetched(tahr, model, bucket, proxy, issuer, way):
    seen = tokens_seen(proxy)
    export = ["export", model, "--to", f"{bucket.url}/m.keras"]
    env = NO_KEYS | getattr(issuer, way)()
    tahr(*export, env=env)
    assert list(bucket.objects()) == ["m.keras"]
    assert seen[-1] == issuer.tokens[-1] and len(issuer.tokens) <= 2

    (issuer.folder / "my keys").write_text(issuer.tokens[0])
    for path in issuer.server.pages:
        issuer.serve(path, lambda request: False, None)
    said = tahr(*export, env=env, status=2).stderr
    assert "no credentials from" in said and way.replace("_", " ") in said
    assert "a proof" not in said and issuer.tokens[0][:40] not in said


def test_a_profiles_role_is_assumed(tahr, model, store, bucket, proxy, issuer):
    seen = tokens_seen(proxy)
    env = issuer.profile(
        "[default]\nrole_arn = arn:minio:iam:::role/any\nsource_profile = me\n[profile me]\n"
        f"aws_access_key_id = {store.key}\naws_secret_access_key = {store.secret}\n"
    )
    tahr("export", model, "--to", f"{bucket.url}/m.keras", env=NO_KEYS | env)
    assert proxy.requests[0] == "POST /" and seen[-1]
    assert list(bucket.objects()) == ["m.keras"]


def test_credentials_are_renewed(tahr, model, bucket, proxy, issuer):
    env = NO_KEYS | issuer.container()
    bucket.put("m.keras", model.read_bytes())
    seen = tokens_seen(proxy, expired=lambda token: token == issuer.tokens[0])
    tahr("summary", f"{bucket.url}/m.keras", env=env)
    assert seen[:3] == [issuer.tokens[0], issuer.tokens[1], issuer.tokens[1]]

    issuer.lifetime = timedelta(0)
    issuer.tokens.clear()
    seen = tokens_seen(proxy)
    tahr("export", model, "--to", f"{bucket.url}/new.keras", env=env)
    assert seen == issuer.tokens and len(seen) > 2


def test_keys_that_change_during_training_are_read_again(train, store, bucket, proxy, issuer):
    def log_in():
        keys = temporary_keys(store, ["s3:*"])
        lines = [f"{name} = {value}" for name, value in keys.items()]
        issuer.tokens.append(keys["AWS_SESSION_TOKEN"])
        return issuer.profile("\n".join(["[default]", *lines]))

    seen = tokens_seen(proxy)
    proxy.observe = lambda: proxy.requests[-1].startswith("DELETE") and log_in()
    train("--output", f"{bucket.url}/m.keras", env=NO_KEYS | log_in())
    assert (seen[0], seen[-1]) == (issuer.tokens[0], issuer.tokens[-1]) and seen[0] != seen[-1]


def test_other_ways_to_name_the_server(tahr, model, store, bucket, proxy):
    hosts = set()
    proxy.fault = lambda request: hosts.add(request.headers["Host"])
    address = f"localhost:{proxy.server_port}"
    ways = [
        {"AWS_ENDPOINT_URL": "", "S3_ENDPOINT": address, "S3_USE_HTTPS": "0"},
        {"AWS_ENDPOINT_URL": f"http://{address}/", "AWS_S3_ADDRESSING_STYLE": "virtual"},
        {"AWS_ENDPOINT_URL": f"http://{address}", "AWS_REGION": "another-1"},
    ]
    for number, env in enumerate(ways, 1):
        result = tahr("export", model, "--format", "saved-model", "--to", bucket.url, env=env)
        assert f"{bucket.url}/{number}" in result.stderr
    assert hosts == {address, f"{bucket.name}.{address}"}


def test_a_certificate_is_verified(tahr, model, store, bucket, tmp_path):
    tls = self_signed(tmp_path)
    export = ["export", model, "--to", f"{bucket.url}/m.keras"]
    with Proxy(store.port, tls) as proxy:
        trusting = {"AWS_ENDPOINT_URL": proxy.url, "AWS_CA_BUNDLE": "cert.pem"}
        another_name = {"AWS_ENDPOINT_URL": proxy.url.replace("127.0.0.1", "localhost")}
        for env in ({"AWS_ENDPOINT_URL": proxy.url}, trusting | another_name):
            assert "certificate" in tahr(*export, env=env, status=2).stderr
        assert proxy.requests == []
        tahr(*export, env=trusting)
    assert list(bucket.objects()) == ["m.keras"]


def test_a_server_never_sees_a_partial_version(tahr, train, bucket, proxy, tmp_path):
    train("--max-steps 1 --set", LARGE)
    whole = version_of(tahr, "run/model.keras", bucket)
    seen, failed, has_checksum = [], set(), set()
    faults = itertools.cycle([BUSY, LOSE, DROP, LOSE, CUT])

    # Each kind of request fails once.
    def fault(request):
        if request.command == "PUT":  # A bucket with Object Lock demands it.
            md5 = base64.b64encode(hashlib.md5(request.body).digest()).decode()
            has_checksum.add(request.headers["Content-MD5"] == md5)
        kind = request.command, re.sub("uploadId=.*", "", request.path)
        return None if kind in failed else failed.add(kind) or next(faults)

    proxy.fault = fault
    proxy.observe = lambda: seen.append({k for k in bucket.objects("m/") if k[0].isdigit()})
    tahr("export", "run/model.keras", "--format", "saved-model", "--to", f"{bucket.url}/m")
    names = {f"1/{name}" for name in whole}
    assert seen[0] == set() and seen[-1] == names
    assert all(keys in (set(), names) for keys in seen)
    assert bucket.objects("m/") == {f"1/{name}": content for name, content in whole.items()}
    assert any("partNumber=2" in request for request in proxy.requests)
    assert has_checksum == {True}


@pytest.mark.parametrize("lost", ["PUT .*claim", "POST .*uploadId"])
def test_a_lost_answer_makes_no_second_version(tahr, train, bucket, proxy, lost):
    train("--max-steps 1 --set", LARGE)
    faults = iter([LOSE])
    proxy.fault = lambda _: next(faults, None) if re.match(lost, proxy.requests[-1]) else None
    tahr("export", "run/model.keras", "--format", "saved-model", "--to", f"{bucket.url}/m")
    assert next(faults, None) is None
    assert {key.split("/")[0] for key in bucket.objects("m/")} == {"1"}


@pytest.mark.parametrize("broken", ["saved_model.pb", "assets.extra"])
def test_a_failed_upload_keeps_the_model_and_says_how_to_go_on(
    tahr, train, bucket, proxy, tmp_path, broken
):
    seen = []
    proxy.observe = lambda: seen.append({k for k in bucket.objects("it is/") if k[0].isdigit()})
    faults = itertools.cycle([BUSY, DROP])
    proxy.fault = lambda r: next(faults) if r.command == "PUT" and broken in r.path else None
    flags = ["--set", "data.scale=0.5", "--output", "only.weights.h5", bucket.export("it is")]
    result = train("", *flags, env={"AWS_MAX_ATTEMPTS": "2"}, status=1)
    assert not bucket.objects() and not bucket.open_uploads()
    assert all("1/saved_model.pb" in keys for keys in seen if keys)
    assert json.loads(result.stdout.splitlines()[-1])["event"] == "evaluate"
    assert (tmp_path / "only.weights.h5").exists() and (tmp_path / "run/report.html").exists()

    proxy.fault = lambda request: None
    command = shlex.split(result.stderr.splitlines()[-1])
    assert command[:2] == ["tahr", "export"]
    tahr(*command[1:], cwd=tmp_path / "run")
    exported = bucket.objects()
    assert "it is/1/saved_model.pb" in exported and len(exported) > 1
    train("--resume", *flags)
    assert bucket.objects() == exported


def test_exports_at_once_get_different_numbers(tahr, model, bucket):
    export = ["export", model, "--format", "saved-model", "--to", f"{bucket.url}/m", "--json"]
    with ThreadPoolExecutor(6) as pool:
        places = [outputs(result)[0] for result in pool.map(lambda _: tahr(*export), range(6))]
    assert sorted(places) == [f"{bucket.url}/m/{number}" for number in range(1, 7)]
    whole = version_of(tahr, model, bucket)
    assert bucket.objects("m/") == {f"{n}/{k}": v for n in range(1, 7) for k, v in whole.items()}


@pytest.mark.parametrize("rival", [".tahr-claim-1", "1/saved_model.pb"])
def test_a_rival_that_comes_between_listing_and_claiming(tahr, model, bucket, proxy, rival):
    def intrude(request):
        if request.command == "PUT" and request.path.endswith("claim-1"):
            bucket.put(f"m/{rival}", b"theirs")

    proxy.fault = intrude
    result = tahr("export", model, "--format", "saved-model", "--to", f"{bucket.url}/m", "--json")
    assert outputs(result) == [f"{bucket.url}/m/2"]
    assert {k: v for k, v in bucket.objects("m/").items() if k[0] != "2"} == {rival: b"theirs"}


def test_no_secret_is_written(train, store, bucket, proxy, tmp_path):
    keys = temporary_keys(store, ["s3:*"])
    secret, token = keys["AWS_SECRET_ACCESS_KEY"], keys["AWS_SESSION_TOKEN"]
    careless = ["--set", f"callbacks=[CSVLogger: {{filename: '{secret}.csv'}}]", bucket.export()]
    said = train("--profile", *careless, env=keys)
    assert bucket.objects()

    def echo(request):
        text = f"<Error><Code>Odd</Code><Message>{request.headers['x-amz-security-token']}"
        return 403, f"{text}</Message></Error>".encode()

    proxy.fault = echo
    refused = train("--resume", *careless, env=keys, status=2)
    files = [path for path in (tmp_path / "run").rglob("*") if path.is_file()]
    texts = [path.read_bytes().decode("latin-1") for path in files if path.suffix != ".ckpt"]
    for text in (*texts, said.stdout, said.stderr, refused.stderr):
        for hidden in (secret, token[:40], keys["AWS_ACCESS_KEY_ID"]):
            assert hidden not in text
    assert "${AWS_SECRET_ACCESS_KEY}.csv" in (tmp_path / "run/resolved.yaml").read_text()


def test_the_others_wait_for_a_slow_upload(mpirun, bucket, proxy):
    # Longer than the timeout, and the two seconds that a process then has to answer in.
    proxy.fault = lambda r: time.sleep(3.5) if r.path.endswith("saved_model.pb") else None
    result = mpirun(2, "train", "small.yaml", "--timeout", 1, "--json", bucket.export())
    assert outputs(result) == [f"{bucket.url}/m/1"]
    assert sum(request.endswith("saved_model.pb") for request in proxy.requests) == 1

    proxy.fault = lambda r: (403, b"") if r.path.endswith("saved_model.pb") else None
    result = mpirun(2, "train", "small.yaml", bucket.export(), status=1)
    assert result.stderr.count("tahr export") == 1


def test_the_horovod_recipe_is_served_from_minio(store, mpirun, tahr, repository, data_folder):
    python = Path(os.environ.get("TAHR_TF_PYTHON") or repository / ".cache/tf-keras/bin/python")
    if not python.exists():
        lacks(f"needs TensorFlow in {python}: run ./dev test, or set TAHR_TF_PYTHON")
    script = [sys.executable, repository / "bench/to_model_server.py", "--epochs", "2"]
    flags = [
        "--tahr",
        tahr,
        "--tf-python",
        python,
        "--mnist",
        data_folder("mnist"),
        "--rows",
        "2000",
    ]
    scores = json.loads(subprocess.check_output([*script, *flags]))
    assert scores["tahr"] > 0.5
    assert scores["tensorflow"] == pytest.approx(scores["tahr"], abs=0.003)
