"""Logins, regions, retries and workers, as S3, Azure and Google's service have them."""
# ruff: noqa: F811

import datetime
import json
import logging
import pickle
import sys
import traceback

import numpy as np
import pytest
import real_servers
import zarr
from buckets import VALUES, bucket, in_worker, on  # noqa: F401
from dask.base import tokenize
from faulty_proxy import Reply, s3_error

import pyshard
from pyshard.stores.s3 import bucket as s3_bucket


@pytest.fixture
def aws_files(tmp_path, monkeypatch):
    for name in ("AWS_PROFILE", "AWS_ACCESS_KEY_ID", "AWS_REGION", "AWS_DEFAULT_REGION"):
        monkeypatch.delenv(name, raising=False)
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.setenv("AWS_CONFIG_FILE", str(tmp_path / "config"))
    monkeypatch.setenv("AWS_SHARED_CREDENTIALS_FILE", str(tmp_path / "credentials"))
    return tmp_path


def keys_of(name, key=real_servers.KEY):
    return f"[{name}]\naws_access_key_id={key}\naws_secret_access_key={real_servers.SECRET}\n"


def signer(request):
    """The access key and the region."""
    return request.headers["authorization"].partition("Credential=")[2].split("/")[:3:2]


def test_a_profile_gives_the_keys_the_region_and_the_endpoint(bucket, aws_files):
    bucket.create()
    (aws_files / "credentials").write_text(keys_of("default", "wrong") + keys_of("lab"))
    config = f"[profile lab]\nregion=eu-north-1\nendpoint_url={bucket.proxy.url}\n"
    (aws_files / "config").write_text(config)
    store = pyshard.stores.resolve(bucket.url, "", {"profile": "lab"})
    assert store.backend.identity == bucket.proxy.url
    assert pyshard.open_array(store)[3] == 4
    assert signer(bucket.proxy.log[-1]) == [real_servers.KEY, "eu-north-1"]
    with pytest.raises(ValueError, match="absent"):
        pyshard.open_array(bucket.url, storage_options={"profile": "absent"} | bucket.options)


def test_keys_that_expire_are_looked_up_again(bucket, aws_files):
    bucket.create()
    options = {"endpoint": bucket.proxy.url}
    with pytest.raises(pyshard.StoreError, match="no AWS credentials.*anonymous"):
        pyshard.open_array(bucket.url, storage_options=options)
    (aws_files / "credentials").write_text(keys_of("default", "old"))

    def expire(request):
        (aws_files / "credentials").write_text(keys_of("default"))
        return s3_error(400, "ExpiredToken") if signer(request)[0] == "old" else None

    bucket.proxy.hook = expire
    assert pyshard.open_array(bucket.url, storage_options=options)[3] == 4


@on("moto")
def test_a_role_is_assumed_and_short_lived_keys_are_renewed(bucket, aws_files, monkeypatch, caplog):
    bucket.create()
    soon = datetime.datetime.now(datetime.UTC) + datetime.timedelta(minutes=1)
    keys = {"Version": 1, "AccessKeyId": "KEY", "SecretAccessKey": "s", "SessionToken": "sesame"}
    text = json.dumps(keys | {"Expiration": soon.isoformat()})
    (aws_files / "program").write_text(
        f"import os; print({text!r}.replace('KEY', str(os.getpid())))"
    )
    (aws_files / "credentials").write_text(keys_of("default"))
    (aws_files / "config").write_text(
        f"[profile brief]\ncredential_process={sys.executable} -S {aws_files}/program\n"
        "[profile role]\nsource_profile=default\nrole_arn=arn:aws:iam::123456789012:role/reader\n"
    )
    monkeypatch.setenv("AWS_ENDPOINT_URL", bucket.proxy.url)
    bucket.proxy.log.clear()
    with caplog.at_level(logging.DEBUG):
        assert pyshard.open_array(bucket.url, storage_options={"profile": "brief"})[3] == 4
    assert len({signer(request)[0] for request in bucket.proxy.log}) > 1
    assert bucket.proxy.log[0].headers["x-amz-security-token"] == "sesame"
    assert "sesame" not in caplog.text
    for _ in range(2):
        assert pyshard.open_array(bucket.url, storage_options={"profile": "role"})[3] == 4
    assert sum(b"Action=AssumeRole" in request.body for request in bucket.proxy.log) == 1
    assert signer(bucket.proxy.log[-1])[0].startswith("ASIA")


@pytest.mark.parametrize("status", [301, 400])
def test_the_region_is_found_and_the_requester_pays(bucket, status):
    def hook(request):
        if signer(request)[1] != "ap-south-1":
            return s3_error(status, "Elsewhere", **{"x-amz-bucket-region": "ap-south-1"})
        return "x-amz-request-payer" not in request.headers and s3_error(403, "AccessDenied")

    bucket.proxy.hook = hook
    array = pyshard.create_array(bucket.store(requester_pays=True), data=VALUES)
    assert np.array_equal(array[:], VALUES)
    assert sum(signer(request)[1] != "ap-south-1" for request in bucket.proxy.log) == 1


@on("seaweedfs", "azurite")
def test_an_error_that_echoes_the_request_shows_no_secret(bucket):
    array = bucket.create()
    bucket.proxy.hook = lambda r: Reply(403, f"<Error><Code>No</Code>{r.headers}</Error>".encode())
    with pytest.raises(pyshard.StoreError, match="(c/0|zarr.json): .*403") as failure:
        array[0]
    shown = "".join(traceback.format_exception(failure.value)) + repr((array, array.store))
    assert not any(secret in shown for secret in ("-key", "SharedKey", "Signature"))


@pytest.mark.parametrize(
    ("status", "code", "is_retried"),
    [(400, "RequestTimeout", True), (409, "ConditionalRequestConflict", True), (400, "No", False)],
)
def test_what_s3_says_to_retry_is_retried(bucket, status, code, is_retried):
    array = bucket.create()
    bucket.proxy.once(lambda request: request.changes("c/0"), lambda _: s3_error(status, code))
    if not is_retried:
        with pytest.raises(pyshard.StoreError, match=r"c/0: 400 Bad Request \(No\)"):
            array[0] = 9
    array[1] = 9
    assert array[:2].tolist() == [1, 9]


@on("moto")
@pytest.mark.parametrize("code", ["InternalError", "AccessDenied"])
def test_one_key_of_a_bulk_delete_fails(bucket, monkeypatch, code):
    monkeypatch.setattr(s3_bucket, "BULK_KEYS", 2)
    bucket.create()
    error = f"<Error><Key>{bucket.prefix}/c/1</Key><Code>{code}</Code></Error>"
    answer = Reply(200, f"<DeleteResult>{error}</DeleteResult>".encode())
    bucket.proxy.hook = lambda r: r.method == "DELETE" and r.headers.pop("if-match", 0) and None
    bucket.proxy.once(lambda r: "?delete" in r.target and b"probe" not in r.body, lambda _: answer)
    if code == "AccessDenied":
        with pytest.raises(pyshard.StoreError, match="c/1 was not deleted .AccessDenied"):
            bucket.create(VALUES * 0, overwrite=True)
    bucket.create(VALUES * 0, overwrite=True)
    assert list(bucket.files()) == ["zarr.json"]


@on("moto")
def test_a_long_listing_comes_in_pages(bucket):
    bucket.create(chunks=(2,), shards=None)
    bucket.proxy.hook = lambda r: setattr(
        r, "target", r.target + "&max-keys=5" * ("list-" in r.target)
    )
    assert len(bucket.files()) == 13


@on("seaweedfs", "azurite")
def test_an_upload_may_take_longer_than_the_timeout(bucket):
    data = np.random.default_rng(0).integers(256, size=3 << 20, dtype="u1")
    bucket.proxy.slow_down(2 << 20)
    pyshard.create_array(bucket.store(timeout=1, retries=0), data=data, shards=data.shape)
    assert np.array_equal(bucket.in_zarr()[:], data)


@on("moto")
def test_googles_deletes_and_generations(bucket):
    """There is no emulator of Google's XML API, so moto plays it: a generation is the ETag."""

    def as_google(request):
        request.headers.pop("authorization", None)
        request.headers = {
            name.replace("x-goog-", "x-amz-"): value for name, value in request.headers.items()
        } | {"authorization": "AWS4-HMAC-SHA256 Credential=a/20260101/us-east-1/s3/aws4_request"}
        if generation := request.headers.pop("x-amz-if-generation-match", None):
            is_new = generation == "0"
            condition = (
                {"if-none-match": "*"} if is_new else {"if-match": f'"{int(generation):032x}"'}
            )
            request.headers |= condition
        if request.method == "DELETE":
            request.method = "HEAD"
            if request.send().status == 404:
                return s3_error(404, "NoSuchKey")
            request.method = "DELETE"
        reply = request.send()
        reply.headers = {n.replace("x-amz-", "x-goog-"): v for n, v in reply.headers.items()}
        if etag := reply.headers.get("etag"):
            reply.headers["x-goog-generation"] = str(int(etag.strip('"'), 16))
        return reply

    bucket.proxy.hook = as_google
    options = {"base_url": bucket.proxy.url, "bearer_token": "dummy-token", "allow_http": True}
    store = pyshard.stores.resolve(f"gs://bucket/{bucket.prefix}", "", options)
    array = pyshard.create_array(store, data=VALUES, chunks=(3,), shards=None)
    array.append([7])
    assert bucket.in_zarr()[23:].tolist() == [24, 7]
    busy = bucket.proxy.once(
        lambda r: r.method == "DELETE" and r.changes("c/1"), lambda r: as_google(r) and Reply(503)
    )
    pyshard.create_array(store, (24,), "i2", chunks=(3,), shards=None, overwrite=True)
    assert busy and list(dict(store.walk())) == ["zarr.json"]


def add_one(array):
    array[:] = array[:] + 1
    with pytest.raises(pyshard.NotFoundError):
        pyshard.open_array(array.store, path="absent")
    return array[:]


@on("seaweedfs", "azurite", "obstore")
@pytest.mark.filterwarnings("ignore:.*multi-threaded")
def test_workers_read_and_write(bucket):
    array = bucket.create()
    methods = ["fork"] if bucket.kind == "obstore" else ["fork", "forkserver"]
    for count, method in enumerate(methods + ["spawn"] * (bucket.kind == "seaweedfs"), 1):
        assert np.array_equal(in_worker(method, add_one, array), VALUES + count)
        assert np.array_equal(array[:], VALUES + count)


@on("seaweedfs", "azurite")
def test_a_dask_token_lasts_until_the_array_is_replaced(bucket):
    token = tokenize(array := bucket.create())
    assert token == tokenize(bucket.open()) == tokenize(pickle.loads(pickle.dumps(array)))
    assert token != tokenize(bucket.create(-VALUES, overwrite=True))


@pytest.mark.filterwarnings("ignore:.*asynchronous", "ignore:Your installed version of s3fs")
@pytest.mark.skipif(zarr.__version__.startswith("3.1."), reason="it needs a newer s3fs than ours")
def test_zarr_python_with_the_pipeline_and_a_url_loses_nothing(bucket):
    bucket.create()
    options = {"key": real_servers.KEY, "secret": real_servers.SECRET}
    options["client_kwargs"] = {"endpoint_url": bucket.proxy.url}
    with zarr.config.set({"codec_pipeline.path": "pyshard.zarr_pipeline.Pipeline"}):
        theirs = zarr.open_array(bucket.url, mode="r+", zarr_format=3, storage_options=options)
        rival = bucket.open()
        met = bucket.proxy.once(lambda r: r.changes("c/0"), lambda _: rival.__setitem__(5, 55))
        theirs[0] = 11
        assert met and theirs[:6].tolist() == [11, 2, 3, 4, 5, 55]


def test_an_option_that_only_obstore_has_still_works(bucket):
    bucket.create()
    array = bucket.open(client_options={"user_agent": "mine"}, aws_disable_tagging=True)
    array[0] = 9
    assert bucket.proxy.log[-1].headers["user-agent"] == "mine" and array[0] == 9
    with pytest.raises(ValueError, match="endpiont"):
        bucket.open(endpiont="x")
