"""Describes the extension module to cffi. The declarations come from the headers themselves."""

import re
import sysconfig
from pathlib import Path

from cffi import FFI

OTHERS = """
void *dlopen(const char *, int);
void *dlsym(void *, const char *);
int dlclose(void *);
extern "Python" bool on_poll(void *);
extern "Python" void on_report(void *, int64_t, const char *);
extern "Python" shard_status on_transform(
    void *, bool, const void *, size_t, shard_output *, shard_error *);
"""


def declarations(header: str) -> str:
    header = re.sub(r"/\*.*?\*/", "", header, flags=re.DOTALL)
    header = re.sub(r"#ifdef __cplusplus.*?#endif", "", header, flags=re.DOTALL)
    return re.sub(r"^#(?!define \w+ +-?\d).*$", "", header, flags=re.MULTILINE)


SOURCES = Path("csrc")
HEADERS = [SOURCES / "shard.h", SOURCES / "extension.h"]

builder = FFI()
builder.cdef("".join(declarations(header.read_text()) for header in HEADERS) + OTHERS)
builder.set_source(
    "pyshard._native._shard",
    '#include <dlfcn.h>\n#include "extension.h"',
    sources=sorted(map(str, SOURCES.rglob("*.c"))),
    depends=sorted(map(str, SOURCES.rglob("*.h"))),
    include_dirs=[str(SOURCES)],
    define_macros=[("_GNU_SOURCE", "1"), ("_FILE_OFFSET_BITS", "64")],
    extra_compile_args=["-std=c11", "-O3", "-g1", "-pthread", "-fvisibility=hidden"],
    extra_link_args=["-pthread"],
    libraries=["dl"],
    py_limited_api=not sysconfig.get_config_var("Py_GIL_DISABLED"),
)
