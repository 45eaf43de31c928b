"""From a URL and storage_options to an obstore store."""

import importlib
import os
from base64 import b64encode
from collections.abc import Mapping
from typing import Any, NamedTuple
from urllib.parse import unquote, urlsplit

from pyshard.stores.link import Link
from pyshard.stores.redaction import public_url

# A conditional put cannot be made in parts.
SINGLE_PUT = {"S3Store": 5 << 30, "AzureStore": 5000 << 20, "GCSStore": 5 << 40}

_ENDPOINT_VARIABLES = ("AWS_ENDPOINT_URL_S3", "AWS_ENDPOINT_URL", "AWS_ENDPOINT")
_FSSPEC_NAMES = {
    "anon": "skip_signature",
    "anonymous": "skip_signature",
    "key": "access_key_id",
    "secret": "secret_access_key",
    "endpoint_url": "endpoint",
    "region_name": "region",
}


class Tuning(NamedTuple):
    link: Link
    retries: int
    timeout: float
    max_object_bytes: int | None


def split(storage_options: Mapping[str, Any]) -> tuple[Tuning, dict[str, Any]]:
    """pyshard's own options, and the rest."""
    rest = dict(storage_options)

    def take(name: str, default: Any, lowest: float, kind: Any = int) -> Any:
        value = rest.pop(name, default)
        if value is not default and (not isinstance(value, kind) or value < lowest):
            raise ValueError(f"storage_options[{name!r}] must be a number from {lowest} up")
        return value

    link = Link(take("concurrency", 128, 1), take("max_gap", None, 0))
    timeout = take("timeout", 30, 0.001, int | float)
    return Tuning(link, take("retries", 5, 0), timeout, take("max_object_bytes", None, 1)), rest


def connect(url: str, options: dict[str, Any], timeout: float) -> Any:
    store: Any = importlib.import_module("obstore.store")

    options = {**options.pop("client_kwargs", {}), **options}
    options = {_FSSPEC_NAMES.get(name, name): value for name, value in options.items()}
    configured = [value for name, value in options.items() if "endpoint" in name]
    configured += [os.environ[name] for name in _ENDPOINT_VARIABLES if name in os.environ]
    endpoint = configured[0] if configured and not url.lower().startswith("http") else url
    silence = f"{round(timeout * 1000)}ms"
    client: dict[str, Any] = {"connect_timeout": silence, "read_timeout": silence, "timeout": "1h"}
    if options.pop("allow_http", False) or str(endpoint).lower().startswith("http://"):
        client["allow_http"] = True
    client |= options.pop("client_options", {})
    # Retries are ours, so that they are counted and a lost answer to a write is noticed.
    retry = options.pop("retry_config", {"max_retries": 0})

    parts = urlsplit(url)
    if parts.scheme not in ("http", "https"):
        return store.from_url(url, client_options=client, retry_config=retry, **options)
    headers = {**client.get("default_headers", {}), **options.pop("headers", {})}
    if parts.username:
        user = unquote(f"{parts.username}:{parts.password or ''}").encode()
        headers["authorization"] = f"Basic {b64encode(user).decode()}"
        url = parts._replace(netloc=parts.netloc.rpartition("@")[2]).geturl()
    options.pop("skip_signature", None)
    if options:
        raise ValueError(f"HTTP has no option {min(options)!r}")
    client |= {"default_headers": headers} if headers else {}
    return store.HTTPStore(url, client_options=client, retry_config=retry)


def name_of(store: Any) -> str:
    if url := getattr(store, "url", None):
        return public_url(url).rstrip("/")
    config = getattr(store, "config", {})
    scheme = {"S3Store": "s3", "GCSStore": "gs", "AzureStore": "az"}.get(type(store).__name__)
    bucket = config.get("bucket") or config.get("container_name") or f"{id(store):x}"
    return f"{scheme or 'obstore'}://{bucket}/{getattr(store, 'prefix', None) or ''}".rstrip("/")
