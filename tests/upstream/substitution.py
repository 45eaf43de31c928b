"""A pytest plugin that puts our pipeline and our engine in the place of the originals.

A run fails if our code was never called, and if differences.toml lists a test that passes or that
does not exist.
"""

import collections
import functools
import re
import sys
import tomllib
from pathlib import Path

import pytest

DEFAULT_PIPELINE = "zarr.core.codec_pipeline.BatchedCodecPipeline"
LOOPBACK = ("127.0.0.1", "::1", "localhost")
OUR_MESSAGE = pytest.StashKey()

calls = collections.Counter()
complaints = []


def pytest_addoption(parser):
    parser.addoption("--suite", choices=["zarr", "xarray"])


def count_calls(owner, name, label):
    original = getattr(owner, name)
    calls[label] = 0

    @functools.wraps(original)
    def counted(*arguments, **keywords):
        calls[label] += 1
        return original(*arguments, **keywords)

    setattr(owner, name, counted)


def substitute_pipeline():
    """It takes the default's name, so that it also serves the tests that ask for the default."""
    import zarr.registry

    from pyshard.integrations import pipeline
    from pyshard.zarr_pipeline import Pipeline

    zarr.registry._pipeline_registry[DEFAULT_PIPELINE] = Pipeline
    count_calls(pipeline, "_read", "reads through libshard")
    count_calls(pipeline, "_write", "writes through libshard")


def substitute_engine():
    from xarray.backends import ZarrBackendEntrypoint, common, refresh_engines

    from pyshard.xarray_backend import Backend

    class Engine(Backend):
        guess_can_open = ZarrBackendEntrypoint.guess_can_open  # ours waits to be named

    common.BACKEND_ENTRYPOINTS["zarr"] = ("zarr", Engine)
    refresh_engines()
    count_calls(Engine, "open_dataset", "datasets opened by our engine")
    count_calls(Engine, "open_datatree", "trees opened by our engine")


def stay_on_loopback(event, arguments):
    """In case a later release's tests need a network. This sees only Python's own sockets."""
    if event == "socket.getaddrinfo":
        host = arguments[0]
    elif event == "socket.connect" and isinstance(arguments[1], tuple):
        host = arguments[1][0]
    else:
        return
    if host and host not in LOOPBACK:
        raise PermissionError(f"these tests may only reach loopback, not {host}")


def pytest_configure(config):
    sys.addaudithook(stay_on_loopback)
    substitute_pipeline()
    if config.option.suite == "xarray":
        substitute_engine()


def is_left_out(item):
    if any(item.get_closest_marker(name) for name in ("network", "s3", "gpu")):
        return True
    if item.path.name == "test_datatree.py":  # most of which is for other formats
        return "Zarr" not in item.nodeid
    parameters = item.callspec.params.values() if hasattr(item, "callspec") else ()
    given = [getattr(item.cls, "pipeline_path", None), *parameters]
    pipelines = {each for each in given if isinstance(each, str) and each.endswith("CodecPipeline")}
    return bool(pipelines) and all("Fused" in each for each in pipelines)  # which we do not replace


def is_partial(config):
    return bool(config.option.keyword or config.option.lf)


def named(name, items):
    """A * stands for anything, and a name without parameters for all of them."""
    pattern = re.compile("::" + re.escape(name).replace(r"\*", ".*") + r"(\[.*)?$")
    return [item for item in items if pattern.search(item.nodeid)]


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(config, items):
    config.hook.pytest_deselected(items=list(filter(is_left_out, items)))
    items[:] = [item for item in items if not is_left_out(item)]
    known = tomllib.loads(Path(__file__).with_name("differences.toml").read_text())
    for difference in known[config.option.suite]:
        for name in difference["tests"]:
            listed = named(name, items)
            if not listed and not is_partial(config):
                complaints.append(f"differences.toml lists {name}, which is no test")
            for item in listed:
                if "message" in difference:
                    item.stash[OUR_MESSAGE] = difference["message"]
                else:
                    item.add_marker(pytest.mark.xfail(reason=difference["reason"], strict=True))


@pytest.fixture(autouse=True)
def expect_our_message(request, monkeypatch):
    """The type of the error and the rest of the test still count, such as its bound on memory."""
    if message := request.node.stash.get(OUR_MESSAGE, None):
        raises = pytest.raises
        monkeypatch.setattr(pytest, "raises", lambda kind, match: raises(kind, match=message))


def pytest_sessionfinish(session):
    if not is_partial(session.config):
        complaints.extend(f"there were no {label}" for label, count in calls.items() if not count)
    if complaints:
        session.exitstatus = pytest.ExitCode.TESTS_FAILED


def pytest_terminal_summary(terminalreporter):
    for label, count in calls.items():
        terminalreporter.line(f"{count} {label}")
    for complaint in complaints:
        terminalreporter.line(f"FAILED: {complaint}", red=True)
