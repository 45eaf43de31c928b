"""Builds libshard into the extension module. The rest of the metadata is in pyproject.toml."""

import json
import os
import re
import shlex
import shutil
import subprocess
import sys
import sysconfig
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from setuptools import setup
from setuptools.command.build_ext import build_ext
from setuptools.errors import SetupError


def flags(name, default=""):
    return shlex.split(os.environ.get(name, default).replace("\\", "/"))


class BuildForWindows(build_ext):
    """Builds with MinGW-w64's GCC, in the same way on Windows and from another system.

    PYSHARD_WINDOWS_LIBRARIES is a conda environment with lz4-c, libdeflate and libwinpthread.
    From another system, set CC to the cross compiler, and PYSHARD_WINDOWS_PYTHON to the folder of
    a Python for Windows.
    """

    def get_ext_filename(self, fullname):
        return os.path.join(*fullname.split(".")) + ".pyd"

    def build_extension(self, ext):
        module = Path(self.get_ext_fullpath(ext.name))
        self.bundle_libraries(module.parent / "libraries")
        python = Path(os.environ.get("PYSHARD_WINDOWS_PYTHON", sys.base_prefix))
        compiler = flags("CC", "gcc")
        options = [
            *ext.extra_compile_args,
            *(f"-I{folder}" for folder in (*ext.include_dirs, python / "include")),
            *("-D_GNU_SOURCE", "-DMS_WIN64=", "-DPy_LIMITED_API=0x030b0000"),
            "-Wa,-muse-unaligned-vector-move",  # GCC cannot align Windows' stack for AVX
            *flags("CFLAGS"),
        ]

        def compiled(source):
            result = Path(self.build_temp, f"{Path(source).parent.name}-{Path(source).stem}.o")
            subprocess.run([*compiler, *options, "-c", source, "-o", result], check=True)
            return result

        with ThreadPoolExecutor(os.cpu_count()) as pool:
            objects = list(pool.map(compiled, ext.sources))
        libraries = python / "python3.dll", "-pthread", "-lntdll", *flags("LDFLAGS")
        link = "-shared", "-static", "-s", "-o", module
        subprocess.run([*compiler, *link, *objects, *libraries], check=True)

    def bundle_libraries(self, folder):
        """The lz4 and deflate wheels export nothing on Windows. winpthreads is linked in."""
        if not (prefix := os.environ.get("PYSHARD_WINDOWS_LIBRARIES")):
            raise SetupError("PYSHARD_WINDOWS_LIBRARIES is not set: see docs/platforms.md")
        folder.mkdir(parents=True, exist_ok=True)
        for name in ("lz4.dll", "deflate.dll"):
            shutil.copyfile(Path(prefix, "Library", "bin", name), folder / name)
        for package in ("lz4-c", "libdeflate", "libwinpthread"):
            (record,) = Path(prefix, "conda-meta").glob(f"{package}-[0-9]*.json")
            unpacked = json.loads(record.read_bytes())["extracted_package_dir"]
            licences = Path(unpacked, "info", "licenses")
            shutil.copytree(licences, folder / "licences" / package, dirs_exist_ok=True)


is_for_windows = sys.platform == "win32" or "PYSHARD_WINDOWS_PYTHON" in os.environ

version = re.search(r'#define VERSION "(.*)"', Path("csrc/base/base.c").read_text())
assert version

# Free-threaded Python has no stable ABI, so its wheel serves one version.
stable_abi = {} if sysconfig.get_config_var("Py_GIL_DISABLED") else {"py_limited_api": "cp311"}

setup(
    version=version[1],
    cffi_modules=["pyshard/_native/build.py:builder"],
    cmdclass={"build_ext": BuildForWindows} if is_for_windows else {},
    options={"bdist_wheel": stable_abi | ({"plat_name": "win_amd64"} if is_for_windows else {})},
)
