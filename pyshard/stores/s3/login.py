"""Where a bucket is and who asks: from storage_options, the environment and botocore's chain."""

import base64
import contextlib
import hashlib
import os
from collections.abc import Mapping
from typing import Any, NamedTuple

from pyshard._native import system
from pyshard.errors import require
from pyshard.stores.network.failures import HopelessError
from pyshard.stores.network.options import asks_for_obstore, is_true, split, verification
from pyshard.stores.redaction import raise_alone
from pyshard.stores.s3.endpoints import Addressing
from pyshard.threads import GuardedLock

_FLAGS = ("skip_signature", "request_payer", "virtual_hosted_style_request", "unsigned_payload")
_ENCRYPTION = (
    *("server_side_encryption", "sse_kms_key_id"),
    *("sse_bucket_key_enabled", "sse_customer_key_base64"),
)
_ADDRESSING = Addressing._fields[1:-1]
_KNOWN = {
    *_ADDRESSING,
    *_FLAGS,
    *_ENCRYPTION,
    *("access_key_id", "secret_access_key", "session_token", "profile", "endpoint", "region"),
    *("default_region", "verify", "allow_http", "client_options"),
}
_S3FS_ENCRYPTION = {"ServerSideEncryption": _ENCRYPTION[0], "SSEKMSKeyId": _ENCRYPTION[1]}
_S3FS_TUNING = (
    *("asynchronous", "loop", "max_concurrency", "use_listings_cache", "skip_instance_cache"),
    *("default_block_size", "default_fill_cache", "default_cache_type", "listings_expiry_time"),
)
_BOTOCORE_TUNING = ("max_pool_connections", "retries", "connect_timeout", "read_timeout")
_DEFAULTS = {"use_ssl": True, "version_aware": False, "signature_version": "s3v4"}
_OTHER_NAMES = {"token": "session_token", "endpoint_url": "endpoint"} | _S3FS_ENCRYPTION
_ENDPOINT_VARIABLES = ("AWS_ENDPOINT_URL_S3", "AWS_ENDPOINT_URL", "AWS_ENDPOINT")

# Credentials that renew themselves are shared, since getting them takes a request or a program.
_renewing: dict[Any, Any] = {}
_locks: dict[Any, GuardedLock] = {}
system.at_fork(after_in_child=_renewing.clear)
system.at_fork(after_in_child=_locks.clear)


class Keys(NamedTuple):
    access_key: str
    secret_key: str
    token: str | None

    def __repr__(self) -> str:
        return "Keys(***)"


def spelled_alike(options: Mapping[str, Any]) -> dict[str, Any]:
    """Also takes the options that s3fs keeps in dicts of their own."""
    given = dict(options)
    config = dict(given.pop("config_kwargs", None) or {})
    given |= config.pop("s3", None) or {}
    given |= {name: value for name, value in config.items() if name not in _BOTOCORE_TUNING}
    given |= given.pop("s3_additional_kwargs", None) or {}
    plain = {
        _OTHER_NAMES.get(name, name).lower().removeprefix("aws_"): value
        for name, value in given.items()
        if name not in _DEFAULTS or value != _DEFAULTS[name]
    }
    return {_OTHER_NAMES.get(name, name): value for name, value in plain.items()}


def needs_obstore(url: str, options: Mapping[str, Any]) -> bool:
    """For S3 Express, or an option that only obstore has. The environment has no say."""
    if url.split("/")[2].endswith("--x-s3"):
        return True
    return asks_for_obstore(options) or bool(spelled_alike(options).keys() - _KNOWN)


def from_s3fs(filesystem: Any) -> dict[str, Any] | None:
    """The storage_options that reach the same bucket. None for any other filesystem, or for one
    with a setting that we would not honour."""
    if type(filesystem).__name__ != "S3FileSystem" or filesystem.storage_args:
        return None
    names = {"username": "key", "password": "secret"}
    options = {
        names.get(name, name): value
        for name, value in filesystem.storage_options.items()
        if name not in _S3FS_TUNING and value not in ({}, None)
    }
    rest = split(options)[1]
    may_lead_elsewhere = "AWS_ENDPOINT" in os.environ and "endpoint" not in rest  # s3fs ignores it
    return None if may_lead_elsewhere or needs_obstore("s3://", rest) else options


def _variable(*names: str) -> str | None:
    return next(filter(None, map(os.environ.get, names)), None)


def _encryption_headers(options: Mapping[str, Any]) -> tuple[dict[str, str], dict[str, str]]:
    """Those that make a new object encrypted, and those that bring the user's own key."""
    kind, kms_key, has_bucket_key, own_key = (
        options.get(name, _variable(f"AWS_{name.upper()}")) for name in _ENCRYPTION
    )
    name = "x-amz-server-side-encryption"
    if kind == "sse-c" or own_key:
        if kind not in (None, "sse-c") or not own_key:
            raise ValueError("server_side_encryption='sse-c' goes with sse_customer_key_base64")
        md5 = hashlib.md5(base64.b64decode(own_key), usedforsecurity=False).digest()
        values = {"algorithm": "AES256", "key": own_key, "key-md5": base64.b64encode(md5).decode()}
        return {}, {f"{name}-customer-{part}": value for part, value in values.items()}
    headers = {name: kind or (kms_key and "aws:kms"), f"{name}-aws-kms-key-id": kms_key}
    if has_bucket_key is not None:
        headers[f"{name}-bucket-key-enabled"] = str(is_true(has_bucket_key)).lower()
    return {name: value for name, value in headers.items() if value}, {}


class Login:
    def __init__(self, options: Mapping[str, Any]) -> None:
        options = spelled_alike(options)
        self.is_anonymous, self.pays, has_bucket, self.skips_digest = (
            is_true(options.get(name, _variable(f"AWS_{name.upper()}"))) for name in _FLAGS
        )
        self.headers = dict(options.get("client_options", {}).get("default_headers", {}))
        self.encryption, self.customer_key = _encryption_headers(options)
        self.sends_checksums = bool(_variable("AWS_CHECKSUM_ALGORITHM"))
        self.proxy = _variable("AWS_PROXY_URL")
        self.profile: str | None = options.get("profile")
        self._given: Keys | None = None
        self._found: tuple[int, Any] | None = None  # a process, and botocore's credentials
        if "access_key_id" in options or "secret_access_key" in options:
            key, secret = (
                options.get(name) or _variable(f"AWS_{name.upper()}")
                for name in ("access_key_id", "secret_access_key")
            )
            if not key or not secret:
                raise ValueError("give both access_key_id and secret_access_key")
            self._given = Keys(str(key), str(secret), options.get("session_token"))
        endpoint = options.get("endpoint") or _variable(*_ENDPOINT_VARIABLES)
        needs_no_files = endpoint and (self._given or self.is_anonymous) and not self.profile
        configured: dict[str, Any] = {}
        with contextlib.suppress(ValueError) if needs_no_files else contextlib.nullcontext():
            configured = self._configured()
        region = options.get("region") or options.get("default_region")
        region = region or _variable("AWS_REGION", "AWS_DEFAULT_REGION")
        # The profile's region is that of its own service, which need not be the one that is named.
        self.region: str = region or (not needs_no_files and configured["region"]) or "us-east-1"
        is_lax = is_true(_variable("AWS_ALLOW_INVALID_CERTIFICATES"))
        self.verify = verification(options.get("verify", not is_lax))
        if self.verify in (True, None):
            bundle = _variable("AWS_CA_BUNDLE") or configured.get("ca_bundle")
            self.verify = bundle or _variable("REQUESTS_CA_BUNDLE")
        chosen = {"use_arn_region": True} | configured | options
        style, *flags = map(chosen.get, _ADDRESSING)
        if style not in (None, "auto", "virtual", "path"):
            raise ValueError(f"addressing_style is 'virtual', 'path' or 'auto', not {style!r}")
        endpoint = endpoint or configured["endpoint"]
        self.addressing = Addressing._make([endpoint, style, *map(is_true, flags), has_bucket])

    def _session(self) -> Any:
        return require("botocore.session", "remote", "S3").Session(profile=self.profile)

    def _configured(self) -> dict[str, Any]:
        """What ~/.aws/config and the environment say."""
        session = self._session()
        from botocore import configprovider, exceptions

        names = ("region", "ca_bundle", "use_fips_endpoint", "use_dualstack_endpoint")
        try:
            endpoints = configprovider.ConfiguredEndpointProvider(
                session.full_config, session.get_scoped_config(), "s3"
            )
            found = {name: session.get_config_variable(name) for name in names}
            section = session.get_config_variable("s3") or {}
            return {**found, **section, "endpoint": endpoints.provide()}
        except exceptions.BotoCoreError as error:
            raise ValueError(str(error)) from None

    def keys(self) -> Keys | None:
        """Renewed when they are about to expire. None for anonymous requests."""
        if self.is_anonymous or self._given:
            return None if self.is_anonymous else self._given
        try:
            found = self._found
            credentials = found[1] if found and found[0] == os.getpid() else self._look_up()
            return Keys(*credentials.get_frozen_credentials()[:3])
        except HopelessError:
            raise
        except Exception as error:  # its text may quote what a credential program printed
            raise_alone(
                HopelessError(
                    f"the AWS login failed with {type(error).__name__}; if it has expired, log in "
                    "again, as with `aws sso login`"
                )
            )

    def _setting(self) -> Any:
        names = sorted(name for name in os.environ if name.startswith("AWS_") or name == "HOME")
        return self.profile, *((name, os.environ[name]) for name in names)

    def _look_up(self) -> Any:
        setting = self._setting()
        with _locks.setdefault(setting, GuardedLock()):
            if (known := self._found) and known[0] == os.getpid():
                return known[1]
            if (found := _renewing.get(setting)) is None:
                session = self._session()
                session.set_config_variable("region", self.region)  # assuming a role needs one
                found = session.get_credentials()
            if found is None:
                raise HopelessError(
                    "no AWS credentials were found; log in, or for a public bucket pass "
                    "storage_options={'anonymous': True}"
                )
            if hasattr(found, "refresh_needed"):
                _renewing[setting] = found
            self._found = os.getpid(), found
            return found

    def renew(self, refused: Keys | None) -> bool:
        """Looks again, as the user may have logged in anew. Returns whether the keys differ."""
        if self.keys() == refused and self._found:
            _renewing.pop(self._setting(), None)
            self._found = None
        return self.keys() != refused
