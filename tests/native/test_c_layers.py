"""The C library is built in layers, and only the lowest knows the operating system.

Its top layer reads metadata as Python does.
"""

import graphlib
import re
from pathlib import Path

import numpy as np
from c_arrays import CArray

ROOT = Path(__file__).parents[2]
LAYERS = ["os", "base", "codec", "format", "io", "ops", "reduce", "array"]
C11_HEADERS = """
    assert complex ctype errno fenv float inttypes iso646 limits locale math setjmp stdalign stdarg
    stdatomic stdbool stddef stdint stdio stdlib stdnoreturn string tgmath uchar wchar wctype
"""
OTHER_HEADERS = (
    "pthread arm_neon cpuid emmintrin nmmintrin"  # the last three belong to the compiler
)
# Of the names that a compiler or a system may define, these tell nothing about the system.
NEUTRAL_MACROS = "__x86_64__ __aarch64__ __clang__ __cplusplus __BYTE_ORDER__"
NEUTRAL_MACROS += " __ORDER_LITTLE_ENDIAN__"

CODE = {
    file.relative_to(ROOT / "csrc").as_posix(): re.sub(r"(?s)/\*.*?\*/", "", file.read_text())
    for file in (ROOT / "csrc").rglob("*.[ch]")
}
PORTABLE = {name: code for name, code in CODE.items() if not name.startswith("os/")}


def find(pattern, code):
    return set(re.findall(pattern, code, re.MULTILINE))


def includes(code):
    return find(r'^#\s*include "(.*)"', code)


def test_includes_go_down():
    assert {name.split("/")[0] for name in CODE} == {*LAYERS, "shard.h", "extension.h"}
    for name, code in CODE.items():
        layer = name.split("/")[0]
        allowed = LAYERS[: LAYERS.index(layer) + 1] if layer in LAYERS else []
        if layer != "os":
            allowed += ["shard.h", "extension.h"]
        assert {header.split("/")[0] for header in includes(code)} <= set(allowed), name


def test_only_os_includes_the_headers_of_a_system():
    allowed = {f"{header}.h" for header in f"{C11_HEADERS} {OTHER_HEADERS}".split()}
    for name, code in PORTABLE.items():
        assert find(r"^#\s*include <(.*)>", code) <= allowed, name


def test_only_os_asks_which_system_it_is_on():
    allowed = find(r"^#\s*define (\w+)", "".join(PORTABLE.values()))
    allowed |= {"defined", *NEUTRAL_MACROS.split()}
    for name, code in PORTABLE.items():
        conditions = " ".join(find(r"^#\s*(?:if|ifdef|ifndef|elif) (.*)", code))
        assert find(r"\b[A-Za-z_]\w*", conditions) <= allowed, name


def test_the_files_of_io_form_no_circle():
    """A call counts too, since a shared header can hide one."""
    files = {name: code for name, code in CODE.items() if name.startswith("io/")}
    homes = {
        function: name[:-2]
        for name, code in files.items()
        for function in find(r"^(?!static)\w[\w *]*?(\w+)\([^;{]*\) \{", code)
    }
    assert homes["lock_acquire"] == "io/lock"
    uses = {}
    for name, code in files.items():
        used = {header[:-2] for header in includes(code)}
        used |= {homes[word] for word in find(r"\w+", code) & homes.keys()}
        uses.setdefault(name[:-2], set()).update(used - {name[:-2]})
    graphlib.TopologicalSorter(uses).prepare()


def test_a_real_number_fills_a_string_as_python_prints_it(tmp_path):
    scattered = np.random.default_rng(0).normal(size=100) * 10.0 ** np.arange(-50, 50)
    powers = 2.0 ** np.arange(-100, 100)
    edges = "0.0 -0.0 1.50 1E2 1e15 1e16 1e23 0.0001 0.00001 5e-324 1.7976931348623157e308"
    for fill in [*edges.split(), *(f"{real:.20e}" for real in [*scattered, *powers])]:
        fields = '"zarr_format": 2, "shape": [1], "chunks": [1], "dtype": "<U30"'
        (tmp_path / ".zarray").write_text(f'{{{fields}, "fill_value": {fill}}}')
        assert CArray.open(tmp_path).read()[0] == str(float(fill))
