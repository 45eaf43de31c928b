"""storage_options: pyshard's own, and one spelling for each of the rest."""

from collections.abc import Mapping
from typing import Any, NamedTuple

from pyshard.stores.costs import RequestCosts

_OTHER_NAMES = {  # s3fs's, botocore's and obstore's
    "anon": "skip_signature",
    "anonymous": "skip_signature",
    "key": "access_key_id",
    "secret": "secret_access_key",
    "endpoint_url": "endpoint",
    "region_name": "region",
    "profile_name": "profile",
    "requester_pays": "request_payer",
}


class Tuning(NamedTuple):
    costs: RequestCosts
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

    is_limited = "concurrency" in rest
    costs = RequestCosts(take("concurrency", 128, 1), take("max_gap", None, 0), is_limited)
    timeout = take("timeout", 30, 0.001, int | float)
    tuning = Tuning(costs, take("retries", 5, 0), timeout, take("max_object_bytes", None, 1))
    rest = {**(rest.pop("client_kwargs", None) or {}), **rest}
    return tuning, {
        _OTHER_NAMES.get(name, name): value for name, value in rest.items() if value is not None
    }


def is_true(value: Any) -> bool:
    """The environment and the command line give text."""
    if isinstance(value, str):
        return value.lower() in ("1", "true", "on", "yes", "y", "requester")
    return bool(value)


def verification(value: Any) -> Any:
    """The option `verify`: a file of certificate authorities, or a flag, also as text."""
    is_flag = isinstance(value, str) and value.lower() in ("true", "false", "1", "0")
    return is_true(value) if is_flag or isinstance(value, int) else value or None


def asks_for_obstore(rest: Mapping[str, Any]) -> bool:
    """Whether these set something of obstore's HTTP client that ours lacks."""
    client = set(rest.get("client_options", ())) - {"allow_http", "default_headers"}
    return bool(client) or "retry_config" in rest
