import contextlib
import functools
import os
import signal
import tempfile
from pathlib import Path

import filesystems
import numpy as np
import pytest

ROOT = Path(__file__).parent.parent
CORPUS = Path(os.environ.get("PYSHARD_CORPUS", ROOT.parent / "shared" / "corpus"))
HEAVY_FOLDERS = ("native", "pairs")
IS_THOROUGH = bool(os.environ.get("PYSHARD_REQUIRE_ALL") or os.environ.get("PYSHARD_THOROUGH"))
FEWEST_SEEDS = 3
MAIN_PLACES = ["ext4", "btrfs", "tmpfs"]  # which append, clone and rewrite
if os.name == "nt":
    MAIN_PLACES = ["rewrite"]
    pytest_plugins = ["windows.skipping", "windows.strictness"]
else:
    collect_ignore = ["windows"]


def pytest_addoption(parser):
    parser.addoption(
        "--quick", action="store_true", help="leave out what needs a server, root or a compiler"
    )


def _is_heavy(item):
    names = vars(item.module)
    uses_a_server = "real_servers" in names or "bucket" in names
    return uses_a_server or "place" in item.fixturenames or item.path.parent.name in HEAVY_FOLDERS


def _later_seeds(items):
    """Returns the cases of each seeded test that come after the first quarter of its seeds."""
    seeded = {}
    for item in items:
        seed = getattr(item, "callspec", None) and item.callspec.params.get("seed")
        if isinstance(seed, int):
            seeded.setdefault(item.function, {}).setdefault(seed, []).append(item)
    later = (list(each.values())[max(len(each) // 4, FEWEST_SEEDS) :] for each in seeded.values())
    return {item for seeds in later for cases in seeds for item in cases}


def pytest_collection_modifyitems(config, items):
    left_out = set() if IS_THOROUGH else _later_seeds(items)
    if config.option.quick:
        left_out.update(filter(_is_heavy, items))
    config.hook.pytest_deselected(items=list(left_out))
    items[:] = [item for item in items if item not in left_out]


def unavailable(reason):
    """Skips a test that lacks something, except in CI, where everything must be there."""
    if os.environ.get("PYSHARD_REQUIRE_ALL"):
        pytest.fail(reason)
    pytest.skip(reason)


@pytest.fixture(scope="session")
def corpus():
    if not (CORPUS / "manifest.json").exists():
        give_up = unavailable if "PYSHARD_CORPUS" in os.environ else pytest.skip
        give_up(f"the corpus of other implementations' files is not at {CORPUS}")
    return CORPUS


@pytest.fixture
def path(tmp_path):
    return tmp_path / "a.zarr"


@pytest.fixture
def rng():
    return np.random.default_rng(0)


@pytest.fixture
def ctrl_c():
    """A background job ignores SIGINT, and so do its children. A handler ends that for both."""
    previous = signal.signal(signal.SIGINT, signal.default_int_handler)
    yield
    signal.signal(signal.SIGINT, previous)


@pytest.fixture(scope="session")
def _places():
    with contextlib.ExitStack() as stack:
        yield functools.cache(lambda name: stack.enter_context(filesystems.place(name)))


@pytest.fixture(params=list(filesystems.PUBLISHERS) if IS_THOROUGH else MAIN_PLACES)
def place(request, _places):
    """An empty folder on each kind of file system."""
    try:
        found = _places(request.param)
    except filesystems.UnavailableError as reason:
        pytest.skip(str(reason))
    with tempfile.TemporaryDirectory(dir=found.folder) as folder:
        yield found._replace(folder=Path(folder) / "a.zarr")


on_ext4 = pytest.mark.parametrize("place", ["ext4"], indirect=True)
