"""Describes the extension module to cffi. The declarations come from the headers themselves."""

import re
import sysconfig
from pathlib import Path

from cffi import FFI

OTHERS = """
void *capsule_pointer(uintptr_t);
extern "Python" bool on_poll(void *);
extern "Python" void on_report(void *, int64_t, const char *);
extern "Python" shard_status on_transform(
    void *, bool, const void *, size_t, shard_output *, shard_error *);
"""
SOURCE = """
#include "extension.h"
#include "os/os.h"
static void *capsule_pointer(uintptr_t it) { return PyCapsule_GetPointer((PyObject *)it, NULL); }
"""

# What system.py and libraries.py call of csrc/os/os.h. The compiler checks them against that.
SYSTEM = """
typedef enum { OS_TO_READ, OS_TO_PIN, OS_TO_SYNC, OS_AS_FOLDER, ... } os_purpose;
typedef struct { ...; } os_info;
int os_open(const char *, os_purpose);
int os_open_lock(const char *, bool *);
int os_try_lock(int);
bool os_close(int);
bool os_examine(int, os_info *);
int64_t os_read_at(int, void *, size_t, uint64_t);
int64_t os_write_at(int, const void *, size_t, uint64_t);
const char *os_copy_permissions(int, int, const os_info *);
bool os_sync(int);
bool os_minds_open_files(void);
bool os_may_clone(void);
bool os_rename(const char *, const char *);
bool os_delete(const char *);
char *os_absolute_path(const char *);
char *os_real_path(const char *);
void *os_load_library(const char *, const char **);
void *os_find_symbol(void *, const char *);
void os_unload_library(void *);
"""


def declarations(header: str) -> str:
    header = re.sub(r"/\*.*?\*/", "", header, flags=re.DOTALL)
    header = re.sub(r"#ifdef __cplusplus.*?#endif", "", header, flags=re.DOTALL)
    return re.sub(r"^#(?!define \w+ +-?\d).*$", "", header, flags=re.MULTILINE)


SOURCES = Path("csrc")
HEADERS = [SOURCES / "shard.h", SOURCES / "extension.h"]

builder = FFI()
builder.cdef("".join(declarations(header.read_text()) for header in HEADERS) + OTHERS + SYSTEM)
builder.set_source(
    "pyshard._native._shard",
    SOURCE,
    sources=sorted(map(str, SOURCES.rglob("*.c"))),
    depends=sorted(map(str, SOURCES.rglob("*.h"))),
    include_dirs=[str(SOURCES)],
    define_macros=[("_GNU_SOURCE", "1"), ("_FILE_OFFSET_BITS", "64")],
    extra_compile_args=["-std=c11", "-O3", "-g1", "-pthread", "-fvisibility=hidden"],
    extra_link_args=["-pthread"],
    libraries=["dl"],
    py_limited_api=not sysconfig.get_config_var("Py_GIL_DISABLED"),
)
