"""Describes the extension module to cffi. The declarations come from the headers themselves."""

import re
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
    return re.sub(r"^#(?!define \w+ +\d).*$", "", header, flags=re.MULTILINE)


FOLDERS = [Path("csrc"), Path("pyshard/_native")]
HEADERS = [Path("csrc/shard.h"), Path("pyshard/_native/file_grid.h")]

builder = FFI()
builder.cdef("".join(declarations(header.read_text()) for header in HEADERS) + OTHERS)
builder.set_source(
    "pyshard._native._shard",
    '#include <dlfcn.h>\n#include "file_grid.h"',
    sources=sorted(str(file) for folder in FOLDERS for file in folder.rglob("*.c")),
    depends=sorted(str(file) for folder in FOLDERS for file in folder.rglob("*.h")),
    include_dirs=list(map(str, FOLDERS)),
    define_macros=[("_GNU_SOURCE", "1"), ("_FILE_OFFSET_BITS", "64")],
    extra_compile_args=["-std=c11", "-O3", "-g1", "-pthread", "-fvisibility=hidden"],
    extra_link_args=["-pthread"],
    libraries=["dl"],
    py_limited_api=True,
)
