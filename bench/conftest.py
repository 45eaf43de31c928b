"""Collects timings into rows, and prints each row's ratio to the fastest peer of the same run.

A virtual machine's speed drifts by more than most targets' margins. So in a test that is marked
`turns(n)`, the libraries take turns n times, and the row shows the turn with the median ratio.
"""

import json
import shutil
import sys
from pathlib import Path

import pytest
import workloads
import zarr

sys.path.append(str(Path(__file__).parent.parent / "tests"))  # for the HTTP server

RESULTS = Path(__file__).parent.parent / "build" / "bench.json"
CONTENDER = 1.5  # a peer that is this much slower than another sits out the later turns
_rows = {}


def pytest_addoption(parser):
    parser.addoption("--turns", type=int, default=99, help="the most turns that a row takes")


def pytest_configure(config):
    config.addinivalue_line("markers", "turns(n): the libraries take turns n times")


def pytest_generate_tests(metafunc):
    if marker := metafunc.definition.get_closest_marker("turns"):
        metafunc.fixturenames.append("turn")
        metafunc.parametrize("turn", range(min(marker.args[0], metafunc.config.option.turns)))


def _parameters(item):
    return dict(item.callspec.params) if hasattr(item, "callspec") else {}


@pytest.hookimpl(trylast=True)
def pytest_collection_modifyitems(items):
    """Row by row, and within a row turn by turn."""
    rows = {}
    for item in items:
        others = _parameters(item)
        turn, _ = others.pop("turn", 0), others.pop("library", None)
        rows.setdefault((item.function, repr(others)), {}).setdefault(turn, []).append(item)
    items[:] = [item for turns in rows.values() for turn in turns.values() for item in turn]


def _ours(times):
    return next((name for name in times if name.startswith("pyshard")), None)


def _peers(times):
    return {name: ms for name, ms in times.items() if not name.startswith(("pyshard", "("))}


def _ratio(times):
    return min(_peers(times).values()) / times[_ours(times)]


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
def measure(benchmark, request):
    """Times `run` as `library`'s entry in a row, and returns its last result.

    Our entry is the one whose name starts with "pyshard". `setup` runs untimed before each round,
    and may return the arguments as `(args, {})`. A library whose name starts with "(" is only
    shown. `measure.note(text)` adds a remark to the entry.
    """
    turn = _parameters(request.node).get("turn", 0)

    def timed(row, library, run, *, target=None, rounds=7, setup=None, mean=False, warmup=1):
        entry = _rows.setdefault(row, {"target": target, "turns": {}, "notes": {}})
        peers = _peers(entry["turns"].get(0, {}))
        if turn and library in peers and peers[library] > CONTENDER * min(peers.values()):
            pytest.skip("it is not among the fastest peers")
        benchmark.group = row
        result = benchmark.pedantic(run, setup=setup, rounds=rounds, warmup_rounds=warmup)
        seconds = benchmark.stats["mean" if mean else "median"]
        entry["turns"].setdefault(turn, {})[library] = seconds * 1000
        timed.note = lambda text: entry["notes"].update({library: text})
        return result

    return timed


def _line(row, entry):
    turns = list(entry["turns"].values())
    times = entry["ms"] = turns[0]
    turns = sorted((each for each in turns if _ours(each) and _peers(each)), key=_ratio)
    if not turns:
        return f"{row:<52} " + ", ".join(f"{name} {ms:.4g} ms" for name, ms in times.items())
    times = entry["ms"] = turns[(len(turns) - 1) // 2]
    ours, peer = _ours(times), min(_peers(times), key=times.get)
    entry["peer"], entry["ratio"] = peer, _ratio(times)
    entry["range"] = [_ratio(turns[0]), _ratio(turns[-1])] if len(turns) > 1 else None
    spread = " (turns: {:.2f} to {:.2f})".format(*entry["range"]) if entry["range"] else ""
    target = entry["target"]
    verdict = "" if not target else f"{target:g}x {'met' if entry['ratio'] >= target else 'MISSED'}"
    return (
        f"{row:<52} {times[ours]:>9.4g} {times[peer]:>9.4g} {peer:<12} "
        f"{entry['ratio']:>8.2f}x  {verdict}{spread}"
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
    earlier = json.loads(RESULTS.read_text()) if RESULTS.exists() else {}  # rows that did not run
    RESULTS.write_text(json.dumps(earlier | _rows, indent=1))
