"""Runs zarr-python's and xarray's own tests with our pipeline and our engine in place of theirs.

    python tests/upstream/run.py [zarr | xarray] [pytest's options, such as -k or --lf]

The tests come from the sdists of the installed releases, which pip fetches into build/upstream/.
"""

import importlib.metadata
import os
import subprocess
import sys
import tarfile
import tempfile
from pathlib import Path

HERE = Path(__file__).resolve().parent
BUILD = HERE.parent.parent / "build" / "upstream"

# Those about stores are left out: they need a network or a cloud service, and use no pipeline.
FILES = {
    "zarr": [
        "tests/test_codecs",
        "tests/test_array.py",
        "tests/test_buffer.py",
        "tests/test_codec_pipeline*.py",
        "tests/test_decode_limit.py",
        "tests/test_fastpath_equivalence.py",
        "tests/test_indexing.py",
        "tests/test_pipeline_parity.py",
        "tests/test_resize.py",
        "tests/test_v2.py",
    ],
    "xarray": ["xarray/tests/backends/test_zarr.py", "xarray/tests/backends/test_datatree.py"],
}


def unpacked(package):
    version = importlib.metadata.version(package)
    folder = BUILD / f"{package}-{version}"
    if not folder.exists():
        BUILD.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=BUILD) as scratch:
            download = [sys.executable, "-m", "pip", "download", "--quiet", "--dest", scratch]
            only_the_sdist = ["--no-deps", "--no-binary", package, f"{package}=={version}"]
            subprocess.run(download + only_the_sdist, check=True)
            with tarfile.open(next(Path(scratch).glob("*.tar.gz"))) as sdist:
                sdist.extractall(scratch, filter="data")
            Path(scratch, folder.name).rename(folder)
    return folder


def passes(package, options):
    folder = unpacked(package)
    files = {pattern: sorted(folder.glob(pattern)) for pattern in FILES[package]}
    if missing := [pattern for pattern, found in files.items() if not found]:
        sys.exit(f"{folder.name} has no {missing[0]}: this script is for a newer or older release")
    environment = os.environ | {
        "PYTHONPATH": os.pathsep.join(filter(None, [str(HERE), os.environ.get("PYTHONPATH")])),
        "PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1",
        "HYPOTHESIS_PROFILE": "ci",  # which is seeded
    }
    plugins = [
        "-p",
        "substitution",
        "-p",
        "pytest_asyncio.plugin",
        "-p",
        "_hypothesis_pytestplugin",
    ]
    # Their own options are for plugins that measure and check types.
    command = [
        sys.executable,
        "-m",
        "pytest",
        "-q",
        "-o",
        "addopts=",
        *plugins,
        f"--suite={package}",
    ]
    paths = [each.relative_to(folder).as_posix() for found in files.values() for each in found]
    done = subprocess.run([*command, *paths, *options], cwd=folder, env=environment)
    return done.returncode == 0


if __name__ == "__main__":
    arguments = sys.argv[1:]
    packages = [arguments.pop(0)] if arguments and arguments[0] in FILES else list(FILES)
    results = [passes(package, arguments) for package in packages]
    sys.exit(0 if all(results) else 1)
