"""What a URL or a store leads to, how it is named, and what counts as absent there."""
# ruff: noqa: F811

import base64
import hashlib
import os
import pathlib
import zipfile

import fsspec
import numpy as np
import obstore.store
import pytest
import zarr
from buckets import VALUES, bucket, on  # noqa: F401
from faulty_proxy import Proxy, Reply, s3_error
from http_server import serve

import pyshard
from pyshard.stores import ANY, Location, resolve
from pyshard.stores.http import replies
from pyshard.stores.s3.bucket import S3Backend

GATEWAY = Reply(404, b"<html>default backend - 404")


@on("moto", "azurite", "obstore")
def test_a_gateways_404_is_never_absence(bucket):
    array, store = bucket.create(), bucket.store()
    for action in (
        lambda: array[:12],
        lambda: store.version("c/0"),
        lambda: array.__setitem__(np.s_[:12], 0),
        lambda: list(store.walk()),
        lambda: store.delete(["c/0"]),
    ):
        bucket.proxy.hook = lambda r: not r.path.endswith("zarr.json") and GATEWAY
        with pytest.raises(pyshard.StoreError, match="404"):
            action()
    bucket.proxy.hook = None
    assert store.version("c/7") is None and store.get("c/7") is None
    assert np.array_equal(array[:], VALUES)


@pytest.mark.parametrize("more", [{}, {"s3_additional_kwargs": {"ACL": "private"}}])
def test_nor_is_it_through_s3fs(tmp_path, more):
    """.ci/run runs it with a current s3fs too."""
    pyshard.create_array(tmp_path / "bucket/a", data=VALUES, chunks=(3,), shards=(6,))
    answers = {"c/1": s3_error(404, "NoSuchKey"), "c/2": GATEWAY}

    def hook(request):
        is_listing = "list-type" in request.target
        return Reply(200, b"<ListBucketResult/>") if is_listing else answers.get(request.path[-3:])

    with serve(tmp_path) as server, Proxy(server.url, hook) as proxy:
        keys = {"key": "dummy", "secret": "dummy-secret"}
        keys["client_kwargs"] = {"endpoint_url": proxy.url}
        array = pyshard.open_array(fsspec.get_mapper("s3://bucket/a", **keys, **more))
        assert array[5:7].tolist() == [6, 0]
        with pytest.raises(pyshard.StoreError, match="c/2: .*404"):
            array[12]


@on("azurite")
def test_an_azure_copy_is_waited_for_and_made_good(bucket):
    """Azurite copies at once, so the proxy stores the empty blob of a pending copy."""
    store, pending = bucket.store(timeout=0.3), []
    store.put("source", b"values", None)

    def begin_only(request):
        resolve(bucket.url, "", bucket.direct).put(request.path.rpartition("/")[2], b"", ANY)
        pending.append(request)
        return Reply(202, headers={"x-ms-copy-status": "pending"})

    def is_copy(request):
        return "x-ms-copy-source" in request.headers

    bucket.proxy.once(is_copy, begin_only)
    store.backend.copy("source", "failed")
    assert pending and bytes(store.get("failed").data) == b"values"

    def finish(_):
        resolve(bucket.url, "", bucket.direct).put("slow", b"values", ANY)

    bucket.proxy.once(is_copy, begin_only)
    looks = iter(range(99))
    bucket.proxy.once(lambda r: r.path.endswith("slow") and next(looks) == 3, finish)
    store.stats.reset()
    bucket.store().backend.copy("source", "slow")
    assert bytes(store.get("slow").data) == b"values"
    assert sum(request.changes("slow") for request in bucket.proxy.log) == 1


def test_azures_urls_name_their_container():
    options = {"account_key": "ZHVtbXk=", "endpoint": "http://127.0.0.1:9"}
    raw, clean = (
        resolve(f"abfss://{name}@account.dfs.core.windows.net/a", "", options)
        for name in ("raw", "clean")
    )
    assert (str(raw), str(clean)) == ("az://raw/a", "az://clean/a")
    assert raw.place == resolve("az://raw/a", "", options | {"account_name": "account"}).place


@pytest.mark.parametrize("error", [-3600, 3600])
def test_dates_are_judged_by_the_servers_clock(tmp_path, error):
    (file := tmp_path / "key").write_bytes(b"x")
    now = file.stat().st_mtime + error
    with serve(tmp_path, clock_error=error) as server:
        for age in (-5, 100):
            os.utime(file, (now - age, now - age))
            version = resolve(server.url).version("key")
            assert version.settled == (age > 0) and max(age - 1, 0) <= version.age < age + 60
    assert not replies.make_version('"1-1"', 1, 1, None).reliable  # nginx's, with no Date


@pytest.mark.parametrize("top", ["", "a.zarr\\", "./"])
def test_backslashes_in_a_zips_names(path, tmp_path, top):
    pyshard.create_group(path).create_array("a", data=VALUES, chunks=(3,), shards=(12,))
    with zipfile.ZipFile(tmp_path / "a.zip", "w") as archive:
        for each in path.rglob("*"):
            name = top + "\\".join(each.relative_to(path).parts) + "\\" * each.is_dir()
            archive.writestr(name, b"" if each.is_dir() else each.read_bytes())
    root = pyshard.open(tmp_path / "a.zip")
    assert list(root) == ["a"] and np.array_equal(root["a"][:], VALUES)


def chain_of(error):
    return [] if error is None else [error, *chain_of(error.__cause__ or error.__context__)]


@pytest.mark.parametrize("mark", [*'/?#@[]: %\\"\n', "\u2100", "/@/", "?a=@"])
def test_no_password_is_shown(mark):
    """Each of these fails before a connection is made, or leads to the proxy."""
    with Proxy("", lambda _: Reply(403)) as proxy:
        login = f"user:hunter{mark}sesame@"
        url = proxy.url.replace("//", f"//{login}")
        keys = {"access_key_id": "dummy", "secret_access_key": "dummy-secret", "retries": 0}
        ways = [
            (f"ftp://{login}bucket/a", {}),
            (pathlib.Path(url), {}),
            (f"s3://{login}bucket/a", keys | {"endpoint": proxy.url}),
            (f"gs://{login}bucket/a", {"base_url": proxy.url, "bearer_token": "dummy"}),
            (url, {"retries": 0}),
            (f"{url}/a.zip", {"retries": 0}),
            (url, {"retry_config": {"max_retries": 0}}),
            ("s3://bucket/a", keys | {"endpoint": url}),
        ]
        for store, options in ways:
            with pytest.raises((ValueError, pyshard.PyshardError)) as failure:
                pyshard.open_array(store, storage_options=options)
            shown = repr([(each, str(each)) for each in chain_of(failure.value)])
            assert "hunter" not in shown and "sesame" not in shown, store


@pytest.mark.parametrize("password", ["123/sesame", "123?sesame", "p@ss/sesame"])
def test_what_may_be_a_password_is_left_out_of_a_name(password):
    one, other = (resolve(f"http://user:{password}{n}@127.0.0.1/a?key=abc") for n in (1, 2))
    assert not any(word in repr(one) for word in ("123", "sesame", "abc"))
    assert one.backend.fingerprint != other.backend.fingerprint


def assert_reaches_above(store, ending):
    whole, prefix = store.backend.outermost()
    assert prefix.endswith(ending) and whole.outermost()[1] == ""
    store.put("inside", b"1", None)
    assert bytes(whole.get(f"{prefix}inside", None, None, None).data) == b"1"
    above = f"{prefix.removesuffix(ending)}above"
    whole.put(above, b"2", None)
    whole.put(above, b"33", whole.version(above))
    assert whole.get(above, None, None, None).size == 2 and whole.missing_exclusion() is None
    return Location(whole).child(prefix)


@on("moto", "azurite", "obstore")
def test_the_whole_bucket_is_reached(bucket):
    bucket.url += "/a%20b+%C3%BC/c"
    assert assert_reaches_above(store := bucket.store(), "a b+ü/c/").place == store.place
    probes = [r.path for r in bucket.proxy.log if "probe" in r.path]
    assert probes and all("a b+ü/c/" in each for each in probes)


def test_fsspecs_stores_are_reached_above_their_root(tmp_path):
    for make in (fsspec.get_mapper, zarr.storage.FsspecStore.from_url):
        store = resolve(make(f"memory://{tmp_path}/{make.__name__}/a/b"))
        again = assert_reaches_above(store, "a/b/")
        assert again.place == store.place and store.lock("k").run(lambda: again.is_locked("k"))  # noqa: B023
    with zipfile.ZipFile(tmp_path / "a.zip", "w") as archive:
        archive.writestr("g/zarr.json", b"{}")
    whole, prefix = resolve(fsspec.get_mapper(f"zip://g/a::{tmp_path}/a.zip")).backend.outermost()
    assert prefix == "a/" and whole.get("zarr.json", None, None, None).size == 2


@on("moto")
def test_the_environment_never_changes_the_route(bucket, monkeypatch):
    monkeypatch.setenv("AWS_CHECKSUM_ALGORITHM", "sha256")
    monkeypatch.setenv("AWS_SERVER_SIDE_ENCRYPTION", "aws:kms")
    monkeypatch.setenv("AWS_SSE_KMS_KEY_ID", "mine")
    for verify in (True, False):
        assert isinstance(bucket.store(verify=verify).backend, S3Backend)
    bucket.create()
    found = bucket.client.head_object(Bucket="bucket", Key=f"{bucket.prefix}/c/0")
    assert (found["ServerSideEncryption"], found["SSEKMSKeyId"]) == ("aws:kms", "mine")
    (put,) = (request for request in bucket.proxy.log if request.changes("c/0"))
    assert base64.b64decode(put.headers["content-md5"]) == hashlib.md5(put.body).digest()


def test_a_key_of_the_users_own_encrypts(bucket):
    key = base64.b64encode(bytes(range(32))).decode()
    options = {"server_side_encryption": "sse-c", "sse_customer_key_base64": key}
    pyshard.create_array(store := bucket.store(**options), data=VALUES, chunks=(3,))[0] = 9
    assert isinstance(store.backend, S3Backend)
    theirs = obstore.store.from_url(
        bucket.url, client_options={"allow_http": True}, **bucket.direct, **options
    )
    assert zarr.open_array(zarr.storage.ObjectStore(theirs), mode="r")[:2].tolist() == [9, 2]
    with pytest.raises(pyshard.StoreError):
        bucket.open()
