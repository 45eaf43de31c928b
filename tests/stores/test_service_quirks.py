"""What S3's relatives, Azure and Google's service do in their own way, played by a proxy."""

import base64
import hashlib
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import real_servers
from buckets import VALUES, bucket, on  # noqa: F401
from faulty_proxy import Reply, s3_error
from test_services import aws_files, signer  # noqa: F401

import pyshard
from pyshard.stores import resolve
from pyshard.stores.s3 import endpoints
from pyshard.stores.s3.login import Login

# ruff: noqa: F811

KEYS = {"access_key_id": real_servers.KEY, "secret_access_key": real_servers.SECRET}
POINT = "arn:aws:s3:us-west-2:123456789012:accesspoint/lab"


@pytest.mark.parametrize(
    ("name", "config", "url"),
    [
        ("data", "region=eu-west-1", "data.s3.eu-west-1.amazonaws.com"),
        ("a.b", "region=cn-north-1", "s3.cn-north-1.amazonaws.com.cn/a.b"),
        ("data", "region=eusc-de-east-1", "data.s3.eusc-de-east-1.amazonaws.eu"),
        ("data", "use_fips_endpoint=true", "data.s3-fips.us-east-1.amazonaws.com"),
        ("data", "use_dualstack_endpoint=true", "data.s3.dualstack.us-east-1.amazonaws.com"),
        ("data", "s3=\n addressing_style=path", "s3.us-east-1.amazonaws.com/data"),
        ("data", "s3=\n use_accelerate_endpoint=true", "data.s3-accelerate.amazonaws.com"),
        (POINT, "", "lab-123456789012.s3-accesspoint.us-west-2.amazonaws.com"),
    ],
)
def test_amazons_addresses(aws_files, name, config, url):
    """They are only worked out: no request is made."""
    (aws_files / "config").write_text(f"[default]\n{config}\n")
    login = Login(KEYS)
    assert endpoints.find(name, login.region, login.addressing).url == f"https://{url}"


def test_a_multi_region_access_point_is_refused(aws_files):
    with pytest.raises(ValueError, match="multi-region"):
        endpoints.find(
            POINT.replace("us-west-2", "") + ".mrap", "us-east-1", Login(KEYS).addressing
        )


def as_virtual_host(host):
    def hook(request):
        if not request.headers["host"].startswith(f"{host}.localhost"):
            return s3_error(403, "SecondLevelDomainForbidden")
        request.target, request.headers["host"] = f"/bucket{request.target}", "127.0.0.1"
        if source := request.headers.get("x-amz-copy-source"):
            request.headers["x-amz-copy-source"] = "/bucket/" + source.partition("/object/")[2]

    return hook


@on("moto")
@pytest.mark.parametrize("way", ["config", "option", "s3fs"])
def test_a_service_that_wants_the_bucket_in_the_host(bucket, aws_files, way):
    bucket.create()
    bucket.proxy.hook = as_virtual_host("bucket")
    options = {"endpoint": bucket.proxy.url.replace("127.0.0.1", "localhost")}
    with pytest.raises(pyshard.StoreError, match="addressing_style"):
        bucket.open(**options)
    style = {"addressing_style": "virtual"}
    if way == "config":
        (aws_files / "config").write_text("[default]\ns3=\n addressing_style=virtual\n")
    else:
        options |= style if way == "option" else {"config_kwargs": {"s3": style}}
    bucket.open(**options)[0] = 99
    assert bucket.in_zarr()[:2].tolist() == [99, 2]


@on("moto")
def test_an_access_point(bucket, aws_files):
    bucket.proxy.hook = as_virtual_host("lab-123456789012")
    options = KEYS | {"endpoint": bucket.proxy.url.replace("127.0.0.1", "localhost")}
    for values in (VALUES, -VALUES):  # replacing copies objects
        url = f"s3://{POINT}/{bucket.prefix}"
        pyshard.create_array(url, data=values, overwrite=True, storage_options=options)
        assert np.array_equal(bucket.in_zarr()[:], values)
    assert {signer(request)[1] for request in bucket.proxy.log} == {"us-west-2"}


@pytest.mark.parametrize("status", [200, 301, 403])
def test_an_opt_in_region_is_learnt_from_the_bucket(bucket, status):
    def hook(request):
        if (request.method, request.path) == ("HEAD", "/bucket"):
            return Reply(status, headers={"x-amz-bucket-region": "eu-south-1"})
        if signer(request)[1] != "eu-south-1":
            return s3_error(400, "IllegalLocationConstraintException")

    bucket.proxy.hook = hook
    assert np.array_equal(bucket.create()[:], VALUES)


def test_a_region_that_nobody_names(bucket):
    bucket.proxy.hook = lambda request: s3_error(400, "IllegalLocationConstraintException")
    with pytest.raises(pyshard.StoreError, match="region"):
        bucket.open()
    assert len(bucket.proxy.log) <= 4


def test_object_lock_gets_its_checksums(bucket):
    refused = []

    def hook(request):
        if request.method == "PUT" and "x-amz-copy-source" not in request.headers:
            digest = base64.b64encode(hashlib.md5(request.body).digest()).decode()
            if request.headers.get("content-md5") != digest:
                return refused.append(request) or s3_error(400, "InvalidRequest")

    bucket.proxy.hook = hook
    data = np.random.default_rng(0).integers(0, 256, 12 << 20, "u1")
    array = bucket.create(data, chunks=(1 << 20,), shards=data.shape, compressors=None)
    array[-1] = data[-1] = 7
    assert any("partNumber" in request.target for request in bucket.proxy.log)
    assert np.array_equal(bucket.in_zarr()[:], data)
    assert len(refused) == 1


def test_s3fs_s_encryption_options_stay_with_our_client(bucket):
    extra = {"ServerSideEncryption": "AES256"}
    store = bucket.store(s3_additional_kwargs=extra, config_kwargs={"read_timeout": 5})
    assert type(store.backend).__name__ == "S3Backend"
    pyshard.create_group(store)
    put = next(request for request in bucket.proxy.log if request.changes("zarr.json"))
    assert put.headers["x-amz-server-side-encryption"] == "AES256"


@pytest.mark.parametrize("variable", ["AWS_CA_BUNDLE", "REQUESTS_CA_BUNDLE"])
def test_certificate_bundles(aws_files, monkeypatch, variable):
    monkeypatch.delenv("AWS_CA_BUNDLE", raising=False)
    monkeypatch.setenv(variable, "site.pem")
    options = KEYS | {"endpoint": "https://127.0.0.1:9"}
    assert Login(options).verify == Login(options | {"verify": True}).verify == "site.pem"
    assert Login(options | {"verify": "own.pem"}).verify == "own.pem"


@on("seaweedfs", "azurite")
def test_one_write_a_second_to_an_object(bucket):
    """Scaled down, with the one retry that then spans the wait."""
    bucket.create(chunks=(1,), shards=(24,))
    writers, lock, last = [bucket.open(retries=1) for _ in range(12)], threading.Lock(), [0]

    def hook(request):
        if request.changes("c/0"):
            with lock:
                if time.monotonic() < last[0] + 0.045:
                    return s3_error(429, "SlowDown")
                if (reply := request.send()).status < 300:
                    last[0] = time.monotonic()
                return reply

    bucket.proxy.hook = hook
    with ThreadPoolExecutor(12) as pool:
        list(pool.map(lambda number: writers[number].__setitem__(number, 99), range(12)))
    assert bucket.in_zarr()[:13].tolist() == [99] * 12 + [13]
    bucket.proxy.hook = lambda request: request.changes("c/0") and s3_error(429, "SlowDown")
    with pytest.raises(pyshard.StoreError, match="429"):
        writers[0][0] = 1


@on("azurite")
@pytest.mark.parametrize(
    ("method", "status", "code"),
    [
        ("GET", 409, "BlobArchived"),
        ("PUT", 409, "BlobImmutableDueToPolicy"),
        ("PUT", 412, "LeaseIdMissing"),
    ],
)
def test_azures_refusals_blame_no_other_writer(bucket, method, status, code):
    array = bucket.create()
    bucket.proxy.log.clear()
    bucket.proxy.hook = lambda r: r.method == method and "/c/" in r.path and s3_error(status, code)
    with pytest.raises(pyshard.StoreError, match=code):
        array[0] = 5
    assert len(bucket.proxy.log) < 10


def test_archived_attributes_are_not_taken_for_absent(bucket):
    bucket.create(shards=None, zarr_format=2, attributes={"units": "K"})
    bucket.proxy.hook = lambda r: ".zattrs" in r.path and s3_error(403, "InvalidObjectState")
    with pytest.raises(pyshard.StoreError, match="archived"):
        dict(bucket.open().attrs)


@on("moto", "obstore")
def test_markers_of_folders(bucket, tmp_path):
    group = pyshard.create_group(bucket.store())
    group.create_array("a", data=VALUES.reshape(4, 6), chunks=(2, 3), shards=None)
    direct = resolve("s3://bucket", "", bucket.direct).backend
    for folder in ("", "a/", "a/c/", "a/c/0/", "a/c/7/", "empty/"):
        direct.send(f"{bucket.prefix}/{folder}", b"", None, "")
    direct.send(f"{bucket.prefix}/notes.txt", b"", None, "")
    assert [key for key, size in bucket.files().items() if not size] == ["notes.txt"]
    copy = pyshard.convert(group, tmp_path / "copy", verify=True, progress=False)
    assert np.array_equal(copy["a"][:].ravel(), VALUES) and (tmp_path / "copy/notes.txt").exists()
    del group["a"]
    assert list(group) == [] and dict(group.members(max_depth=None)) == {}
    group.create_array("a", data=-VALUES, chunks=(3,), shards=None)
    group.move("a", "empty")
    assert np.array_equal(group["empty"][:], -VALUES)
    assert group["empty"].nchunks_initialized == 8
