"""Checks an installed package: run it with that Python, from outside the checkout."""

import platform
import runpy
import subprocess
import sys
from importlib import metadata, resources
from pathlib import Path

import pyshard

ROOT = Path(__file__).resolve().parent.parent

assert not Path(pyshard.__file__).is_relative_to(ROOT / "pyshard"), "it is the checkout's"
assert pyshard.__version__ == metadata.version("pyshard")
assert all((resources.files(pyshard) / name).is_file() for name in ("py.typed", "napari.yaml"))
runpy.run_path(str(ROOT / "examples/demo.py"), run_name="__main__")

report = subprocess.check_output([sys.executable, "-m", "pyshard", "--version"], text=True)
print(report)
loops = dict(line.split(": ", 1) for line in report.splitlines()[1:])["inner loops"]
assert loops != "portable"
if sys.platform == "linux" and platform.machine() == "x86_64":
    flags = set(Path("/proc/cpuinfo").read_text().split())
    assert loops == ("avx512" if "avx512vbmi" in flags else "avx2" if "avx2" in flags else "sse42")
