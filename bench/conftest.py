"""Collects timings into rows, and prints each row's ratio to the fastest peer of the same run."""

import json
import shutil
import sys
from pathlib import Path

import pytest
import workloads
import zarr

sys.path.append(str(Path(__file__).parent.parent / "tests"))  # for the HTTP server

RESULTS = Path(__file__).parent.parent / "build" / "bench.json"
_rows = {}


@pytest.fixture(scope="session")
def stored(tmp_path_factory):
    """Gives the path of a workload's array, written once. Copy it before changing it."""
    root = tmp_path_factory.mktemp("arrays")
    yield (
        lambda name: root / name if (root / name).exists() else workloads.create(name, root / name)
    )
    shutil.rmtree(root)


@pytest.fixture(autouse=True)
def _default_pipeline():
    """One row's choice of pipeline must not slow zarr-python down in the next."""
    yield
    zarr.config.reset()


@pytest.fixture
def scratch(tmp_path):
    yield tmp_path
    shutil.rmtree(tmp_path)


@pytest.fixture
def measure(benchmark):
    """Times `run` as `library`'s entry in a row, and returns its last result.

    Our entry is the one whose name starts with "pyshard". `setup` runs untimed before each round,
    and may return the arguments as `(args, {})`. A library whose name starts with "(" is only
    shown. `measure.note(text)` adds a remark to the entry.
    """

    def timed(row, library, run, *, target=None, rounds=7, setup=None, mean=False, warmup=1):
        benchmark.group = row
        result = benchmark.pedantic(run, setup=setup, rounds=rounds, warmup_rounds=warmup)
        seconds = benchmark.stats["mean" if mean else "median"]
        entry = _rows.setdefault(row, {"target": target, "ms": {}, "notes": {}})
        entry["ms"][library] = seconds * 1000
        timed.note = lambda text: entry["notes"].update({library: text})
        return result

    return timed


def _line(row, entry):
    times = entry["ms"]
    ours = next((name for name in times if name.startswith("pyshard")), None)
    peers = [name for name in times if not name.startswith(("pyshard", "("))]
    if not ours or not peers:
        return f"{row:<52} " + ", ".join(f"{name} {ms:.4g} ms" for name, ms in times.items())
    peer = min(peers, key=times.get)
    entry["peer"], entry["ratio"] = peer, times[peer] / times[ours]
    target = entry["target"]
    verdict = "" if not target else f"{target:g}x {'met' if entry['ratio'] >= target else 'MISSED'}"
    return (
        f"{row:<52} {times[ours]:>9.4g} {times[peer]:>9.4g} {peer:<12} "
        f"{entry['ratio']:>8.2f}x  {verdict}"
    )


def pytest_terminal_summary(terminalreporter):
    if not _rows:
        return
    terminalreporter.section("ratios to the fastest peer")
    terminalreporter.line(f"{'':<52} {'ours, ms':>9} {'peer, ms':>9} {'':<12} {'ratio':>9}  target")
    for row, entry in _rows.items():
        terminalreporter.line(_line(row, entry))
        for library, ms in entry["ms"].items():
            if library in entry["notes"] or library.startswith("("):
                terminalreporter.line(
                    f"    {library}: {ms:.4g} ms  {entry['notes'].get(library, '')}"
                )
    RESULTS.parent.mkdir(exist_ok=True)
    RESULTS.write_text(json.dumps(_rows, indent=1))
