"""A bucket's address, by the rules that botocore ships for every partition and kind of bucket."""

import functools
import re
from typing import Any, NamedTuple
from urllib.parse import quote, unquote, urlsplit

from pyshard.errors import require
from pyshard.stores.redaction import split_url

# The name of an access point has slashes in it, or colons in their place.
_ACCESS_POINT = re.compile(r"arn(?::[\w-]*){4}:(?:outpost[/:][\w-]+[/:])?accesspoint[/:][\w.-]+")


class Addressing(NamedTuple):
    """The user's settings that choose an address, as botocore names them."""

    endpoint: str | None
    addressing_style: str | None
    use_fips_endpoint: bool
    use_dualstack_endpoint: bool
    use_accelerate_endpoint: bool
    use_arn_region: bool
    endpoint_has_bucket: bool  # as with obstore's virtual_hosted_style_request


class Endpoint(NamedTuple):
    url: str  # of the bucket, so a key follows it
    region: str  # these two are the scope of a signature
    service: str


def bucket_and_path(url: str) -> tuple[str, str]:
    parts = urlsplit(url)
    whole = unquote(parts.netloc + parts.path)
    if found := _ACCESS_POINT.match(whole):
        return found[0], whole[found.end() :]
    if not re.fullmatch(r"[\w.:-]+", bucket := unquote(parts.netloc)):
        raise ValueError("it names no bucket")
    return bucket, unquote(parts.path)


def copy_source(bucket: str, path: str) -> str:
    is_access_point = _ACCESS_POINT.fullmatch(bucket)
    return quote(f"{bucket}/object/{path}" if is_access_point else f"/{bucket}/{path}")


def _without_login(endpoint: str) -> str:
    parts = split_url(endpoint)
    if parts.scheme not in ("http", "https") or not parts.hostname:
        raise ValueError("the endpoint is no http or https address")
    return f"{parts.scheme}://{parts.netloc.rpartition('@')[2]}{parts.path.rstrip('/')}"


@functools.cache
def _rules() -> Any:
    loader = require("botocore.loaders", "remote", "S3").Loader()
    from botocore.endpoint_provider import EndpointProvider

    rules = loader.load_service_model("s3", "endpoint-rule-set-1")
    return EndpointProvider(rules, loader.load_data("partitions"))


def find(bucket: str, region: str, wanted: Addressing) -> Endpoint:
    own = wanted.endpoint
    if own and wanted.endpoint_has_bucket:
        return Endpoint(own, region, "s3")
    rules = _rules()
    from botocore.exceptions import BotoCoreError

    # Another service gets the bucket in the path unless it is told otherwise, as in botocore.
    style = wanted.addressing_style
    is_in_path = style != "virtual" if own else style == "path"
    try:
        found = rules.resolve_endpoint(
            Bucket=bucket,
            Region=region,
            Endpoint=own and _without_login(own),
            ForcePathStyle=is_in_path and not bucket.startswith("arn:"),
            UseFIPS=wanted.use_fips_endpoint and not own,
            UseDualStack=wanted.use_dualstack_endpoint and not own,
            Accelerate=wanted.use_accelerate_endpoint and not (own or is_in_path),
            UseArnRegion=wanted.use_arn_region,
        )
    except BotoCoreError as error:
        raise ValueError(str(error)) from None
    for scheme in found.properties.get("authSchemes", [{"name": "sigv4"}]):
        if scheme["name"] == "sigv4":
            scope = scheme.get("signingRegion", region), scheme.get("signingName", "s3")
            return Endpoint(found.url, *scope)
    raise ValueError(
        "it needs a kind of signature that pyshard lacks, as a multi-region access point does; "
        "name one of its buckets"
    )
