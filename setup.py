"""Builds libshard into the extension module. The rest of the metadata is in pyproject.toml."""

import re
import sysconfig
from pathlib import Path

from setuptools import setup

version = re.search(r'#define VERSION "(.*)"', Path("csrc/base/base.c").read_text())
assert version

# Free-threaded Python has no stable ABI, so its wheel serves one version.
stable_abi = {} if sysconfig.get_config_var("Py_GIL_DISABLED") else {"py_limited_api": "cp311"}

setup(
    version=version[1],
    cffi_modules=["pyshard/_native/build.py:builder"],
    options={"bdist_wheel": stable_abi},
)
