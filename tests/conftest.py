import os
from pathlib import Path

import numpy as np
import pytest

ROOT = Path(__file__).parent.parent
CORPUS = Path(os.environ.get("PYSHARD_CORPUS", ROOT.parent / "shared" / "corpus"))


def unavailable(reason):
    """Skips a test that lacks something, except in CI, where everything must be there."""
    if os.environ.get("PYSHARD_REQUIRE_ALL"):
        pytest.fail(reason)
    pytest.skip(reason)


@pytest.fixture(scope="session")
def corpus():
    if not (CORPUS / "manifest.json").exists():
        unavailable(f"the corpus of other implementations' files is not at {CORPUS}")
    return CORPUS


@pytest.fixture
def path(tmp_path):
    return tmp_path / "a.zarr"


@pytest.fixture
def rng():
    return np.random.default_rng(0)
