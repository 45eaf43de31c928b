"""Code that works with zarr-python on an S3 service goes on working with our pipeline."""

import pytest
import real_servers
import zarr
from buckets import VALUES, bucket, on  # noqa: F401
from faulty_proxy import s3_error

import pyshard


@on("moto")
@pytest.mark.parametrize("service", ["ceph", "backblaze"])
def test_services_with_odd_conditions(bucket, service, monkeypatch):  # noqa: F811
    """Ceph takes an ETag only without its quotes, and Backblaze takes no condition."""

    def hook(request):
        conditions = [request.headers.get(name) for name in ("if-match", "if-none-match")]
        if request.method != "PUT" or not any(conditions):
            return None
        if service == "backblaze":
            return s3_error(501, "NotImplemented")
        return (conditions[0] or "").startswith('"') and s3_error(412, "PreconditionFailed")

    pyshard.create_array(bucket.url, data=VALUES, shards=(24,), storage_options=bucket.direct)
    bucket.proxy.hook = hook
    options = {"key": real_servers.KEY, "secret": real_servers.SECRET}
    options["client_kwargs"] = {"endpoint_url": bucket.proxy.url}
    with zarr.config.set({"codec_pipeline.path": "pyshard.zarr_pipeline.Pipeline"}):
        array = zarr.open_array(bucket.url, mode="r+", zarr_format=3, storage_options=options)
        if service == "backblaze":
            with pytest.raises(pyshard.StoreError, match="PYSHARD_SINGLE_WRITER"):
                array[0] = 99
            monkeypatch.setenv("PYSHARD_SINGLE_WRITER", "1")
        array[0] = 99
    assert bucket.in_zarr()[:2].tolist() == [99, 2]
