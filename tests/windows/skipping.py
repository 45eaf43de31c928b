"""The one list of the tests that cannot run on Windows, or under Wine, and why."""

import fnmatch
import os
import signal
from pathlib import Path

import pytest

TESTS = Path(__file__).parent.parent
IS_WINE = "WINEPREFIX" in os.environ

# Folders and files, which are not even imported.
LEFT_OUT = {
    "they compile C for Linux, or mount file systems": ["native", "pairs"],
}

# Patterns of "file::test[case]".
SKIPPED = {
    "the wheel for Windows brings its compressors; see test_paths.py": [
        "format/test_types.py::test_compressors_come_from_the_wheels",
        "format/test_types.py::test_a_library_in_the_global_scope",
        "format/test_types.py::test_with_no_provider",
    ],
    "with Dask's cluster, they do not end under Wine": ["jobs/test_bulk.py::*dask"],
    "no S3 server is installed for Windows": ["jobs/test_bulk.py::test_into_and_out_of_s3"],
    "it tries a shortcut of Linux's, with 12,000 writes that take minutes under Wine": [
        "engine/test_concurrency.py::test_writers_that_race_to_create",
    ],
    "on Windows, a stream's shards are one layer deep": [
        "ome/test_ome_streams.py::test_lower_levels_grow_into_shards*{}-tyx",
    ],
    "under Wine, tensorstore fails if a file is open; test_sharing.py lets it try again": [
        "engine/test_concurrency.py::*libraries1",
    ],
}


def pytest_ignore_collect(collection_path):
    names = (name for names in LEFT_OUT.values() for name in names)
    return any(collection_path == TESTS / name for name in names) or None


def pytest_report_header():
    return [f"left out, since {why}: {', '.join(names)}" for why, names in LEFT_OUT.items()]


def pytest_collection_modifyitems(items):
    for item in items:
        for reason, patterns in SKIPPED.items():
            if any(fnmatch.fnmatchcase(item.nodeid, f"tests/{each}*") for each in patterns):
                item.add_marker(pytest.mark.skip(reason=reason))


@pytest.hookimpl(wrapper=True)
def pytest_runtest_call():
    """Skips a test that asks for a part of POSIX, such as os.fork. pyshard itself must not."""
    try:
        return (yield)
    except AttributeError as error:
        asker = pytest.ExceptionInfo.from_exception(error).traceback[-1].path
        if error.obj in (os, signal) and TESTS in Path(asker).resolve().parents:
            pytest.skip(f"Windows has no {error.obj.__name__}.{error.name}")
        raise
    except ValueError as error:
        if str(error) == "cannot find context for 'fork'":
            pytest.skip("Windows cannot fork")
        if str(error).startswith("Unsupported signal"):
            pytest.skip("Windows cannot send a process that signal")
        raise


@pytest.fixture(autouse=True)
def _without_links(monkeypatch):
    def refuse(_, link, *__, **___):
        if not str(link).endswith("current"):  # pytest's own, which it can do without
            pytest.skip("Wine makes no links")

    if IS_WINE:
        monkeypatch.setattr(os, "symlink", refuse)
