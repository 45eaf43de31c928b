"""Runs programs with fault_injection.c preloaded."""

import functools
import json
import os
import subprocess
import sys
import tempfile
from pathlib import Path


@functools.cache
def _library():
    folder = tempfile.TemporaryDirectory()  # the cache keeps it until the tests end
    source, library = Path(__file__).with_name("fault_injection.c"), f"{folder.name}/faults.so"
    subprocess.run(["cc", "-shared", "-fPIC", source, "-o", library, "-ldl"], check=True)
    return library, folder


def run(program, *arguments, **environment):
    """Returns the lines that a Python program prints, which are JSON."""
    command = [sys.executable, "-c", program, *map(str, arguments)]
    environment = os.environ | environment | {"LD_PRELOAD": _library()[0]}
    output = subprocess.check_output(command, env=environment, timeout=600)
    return [json.loads(line) for line in output.splitlines()]
