"""Builds libshard into the extension module. The rest of the metadata is in pyproject.toml."""

import re
from pathlib import Path

from setuptools import setup

version = re.search(r'#define VERSION "(.*)"', Path("csrc/base/base.c").read_text())
assert version

setup(
    version=version[1],
    cffi_modules=["pyshard/_native/build.py:builder"],
    options={"bdist_wheel": {"py_limited_api": "cp311"}},
)
