"""All that the package does in different ways on different systems.

A local path is absolute and has "/" between its parts everywhere: "/data/a", "C:/data/a" or
"//server/share/a". libshard takes it as it is, and Python's own functions take `for_os` of it.
"""

import contextlib
import errno
import itertools
import os
import re
import select
import sys
import time
from collections.abc import Callable, Iterable, Iterator
from typing import Any

from pyshard._native._shard import ffi, lib

IS_WINDOWS = sys.platform == "win32"
IS_X86_64_LINUX = sys.platform == "linux" and os.uname().machine == "x86_64"
BINARY: int = getattr(os, "O_BINARY", 0)  # for os.open
SOCKETS_ARE_FILES = HAS_MODES = not IS_WINDOWS
TAKES_FOLDERS_OF_AUTHORITIES = not IS_WINDOWS  # where libcurl uses the system's TLS
MOVES_OPEN_FOLDERS = not lib.os_minds_open_files()
ALWAYS_COPIES_SHARDS = not lib.os_may_clone()  # no such system can append either

_LITERAL, _LITERAL_SHARE = "\\\\?\\", "\\\\?\\UNC\\"
_DEVICE = "\\\\.\\"
_ROOT = re.compile(r"//[^/]*/[^/]*|[^/]*" if IS_WINDOWS else "")
_NAME_SURROGATE = 0x20000000  # in the tag of a symbolic link or a junction
_SHARING_VIOLATION, _PATIENCE_SECONDS = 32, 10  # as long as libshard waits
_UNSTORABLE = {
    r'[<>:"|?*\\\x00-\x1f]': 'holds one of < > : " | ? * \\ or a control character',
    r"[. ]\Z": "ends with a dot or a space",
    r"(?i)\A(con|prn|aux|nul|conin\$|conout\$|(com|lpt)[1-9¹²³]) *(\.|\Z)": "is that of a device",
}


def at_fork(**hooks: Callable[[], object]) -> None:
    """Takes what os.register_at_fork does."""
    if sys.platform != "win32":
        os.register_at_fork(**hooks)


def _failure(path: str | None = None) -> OSError:
    """Of the last call to libshard's layer for the system."""
    cause = ffi.errno
    words = "another program has it open" if cause == errno.ETXTBSY else os.strerror(cause)
    return OSError(cause, words, path)


# Paths


def for_os(path: str) -> str:
    """On Windows, only this spelling may be long, and is taken literally."""
    if not IS_WINDOWS or path.startswith(_LITERAL):
        return path
    root, rest = split_root(path)
    start = _LITERAL_SHARE + root[2:] if root.startswith("//") else _LITERAL + root
    return f"{start}/{rest.rstrip('/')}".replace("/", "\\")


def given_for_os(given: str) -> str:
    """Likewise, of a path as a user gave it."""
    if not IS_WINDOWS or (given := os.path.abspath(given)).startswith((_LITERAL, _DEVICE)):
        return given
    return for_os(from_os(given))


def from_os(path: str) -> str:
    """Undoes `for_os`."""
    if not IS_WINDOWS:
        return path
    return path.replace(_LITERAL_SHARE, "//").removeprefix(_LITERAL).replace("\\", "/")


def split_root(path: str) -> tuple[str, str]:
    """Returns its drive or share, if it has one, and what follows the slash after that."""
    end = _ROOT.match(path).end()  # type: ignore[union-attr]
    return path[:end], path[end + 1 :]


def is_path(name: str) -> bool:
    """Whether the name of a store is a local path, and not a URL or the like."""
    return name[:1] in "/" or (IS_WINDOWS and bool(re.match(r"[A-Z]:(/|\Z)", name)))


def _path_from(function: Callable[[bytes], Any], path: str) -> str:
    if not (found := function(os.fsencode(path))):
        raise _failure(path)
    return os.fsdecode(ffi.string(ffi.gc(found, lib.shard_free)))


def _check_storable(path: str) -> None:
    """A name that another system has stored is accepted, unless it would lead elsewhere."""
    folder, rest = split_root(path)
    for name in rest.split("/"):
        folder += f"/{name}"
        flaw = next((why for form, why in _UNSTORABLE.items() if re.search(form, name)), None)
        if flaw and (":" in name or "\\" in name or not os.path.lexists(for_os(folder))):
            raise ValueError(f"{path}: Windows cannot store the name {name!r}, which {flaw}")


def absolute(path: str) -> str:
    """Of a path as a user gave it. On Windows, each part that exists gets its own spelling."""
    if not IS_WINDOWS:  # not abspath, which would resolve ".." wrongly after a symbolic link
        return path if os.path.isabs(path) else os.path.join(os.getcwd(), path)
    full = path if path.startswith(_LITERAL) else os.path.abspath(path)
    if full.startswith(_DEVICE) and full[5:6] != ":":
        raise ValueError(f"invalid path {path!r}: on Windows, that is a device")
    try:
        listed = _path_from(lib.os_absolute_path, full)
    except OSError as error:
        raise ValueError(f"invalid path {path!r}: {error.strerror}") from None
    _check_storable(listed)
    return listed


def real_path(path: str) -> str:
    """Follows links as far as it exists."""
    if not IS_WINDOWS:
        return os.path.realpath(path)
    root, rest = split_root(path.rstrip("/"))
    parts = rest.split("/") if rest else []
    for count in range(len(parts), -1, -1):
        with contextlib.suppress(OSError):
            real = _path_from(lib.os_real_path, "/".join([root, *parts[:count]]))
            return "/".join([real, *parts[count:]])
    return path


def path_of_url(host: str, path: str) -> str:
    """Takes the two parts of a file:// URL."""
    if IS_WINDOWS and host and not re.fullmatch(r"[A-Za-z]:.*|~.*|\.\.?", host):
        return f"//{host}{path}"
    if IS_WINDOWS and not host and re.match("/[A-Za-z]:", path):
        return path[1:]
    return os.path.expanduser(host) + path


def split_name(given: str) -> tuple[str, str]:
    """Returns the folder and the last name of a path or URL, as a user gave it."""
    if IS_WINDOWS and "://" not in given:
        folder, name = os.path.split(given)
        return folder or ".", name
    folder, slash, name = given.rpartition("/")
    return folder or slash or ".", name


def is_within(inner: str, outer: str) -> bool:
    """Asks the files themselves, where real paths can hide it: a share may lead to a folder on
    this machine, and macOS mostly ignores case."""
    if sys.platform == "linux":
        return False

    def identity(path: str) -> tuple[int, int] | None:
        with contextlib.suppress(OSError):
            info = os.stat(for_os(path))
            return (info.st_dev, info.st_ino) if info.st_ino else None
        return None

    wanted, start = identity(outer), len(split_root(inner)[0])
    above = (inner[: at + 1] for at in range(start, len(inner)) if inner[at] == "/")
    return wanted is not None and wanted in map(identity, above)


def check_name(path: str) -> None:
    """Raises if the system cannot store a file there, or would take it for one of another name."""
    if not IS_WINDOWS:
        return
    _check_storable(path := path.rstrip("/"))
    if (listed := _path_from(lib.os_absolute_path, path)) != path:
        raise ValueError(f"{path}: Windows takes this name for {listed}, which exists")


def check_names(paths: Iterable[str]) -> None:
    """Like `check_name`, for paths that are yet to be stored, and so must also differ enough."""
    seen: dict[str, str] = {}
    for path in paths if IS_WINDOWS else ():
        check_name(path)
        for each in itertools.accumulate(path.split("/"), "{}/{}".format):
            if (other := seen.setdefault(os.path.normcase(each), each)) != each:
                raise ValueError(f"{each}: Windows takes this name for {other}; both are needed")


def has_name(path: str) -> bool:
    """Like os.path.lexists, and quicker."""
    if IS_WINDOWS:  # which follows no link here
        return os.access(for_os(path), os.F_OK)
    return os.access(path, os.F_OK, follow_symlinks=False)


def _is_link(info: os.stat_result) -> bool:
    return bool(getattr(info, "st_reparse_tag", 0) & _NAME_SURROGATE)


def is_link(path: str) -> bool:
    """A junction is one too."""
    if not IS_WINDOWS:
        return os.path.islink(path)
    with contextlib.suppress(OSError):
        return _is_link(os.lstat(for_os(path)))
    return False


def entries(path: str) -> Iterator[os.DirEntry[str]]:
    """Like os.scandir. Windows refuses a folder while somebody renames or deletes it."""
    deadline = time.monotonic() + _PATIENCE_SECONDS
    while True:
        try:
            found = os.scandir(for_os(path))
            break
        except PermissionError as error:
            if getattr(error, "winerror", 0) != _SHARING_VIOLATION or time.monotonic() > deadline:
                raise
            time.sleep(0.001)
    with found:
        yield from found


def is_plain_folder(entry: os.DirEntry[str]) -> bool:
    """Whether it is a folder, and no link to one."""
    is_folder = entry.is_dir(follow_symlinks=False)
    return is_folder and not (IS_WINDOWS and _is_link(entry.stat(follow_symlinks=False)))


def rename(old: str, new: str) -> None:
    """Atomic, also where it replaces a file."""
    if not IS_WINDOWS:
        os.rename(old, new)
    elif not lib.os_rename(os.fsencode(old), os.fsencode(new)):
        raise _failure(old)


def delete(path: str) -> None:
    """Deletes a file or a link."""
    if not IS_WINDOWS:
        os.unlink(path)
    elif not lib.os_delete(os.fsencode(path)):
        raise _failure(path)


def touch(path: str) -> None:
    """Gives a file, or a link itself, the present time."""
    if os.utime in os.supports_follow_symlinks:
        os.utime(path, follow_symlinks=False)
    elif not is_link(path):
        os.utime(for_os(path))


# Open files


def _open(path: str, purpose: int) -> int:
    if (file := lib.os_open(os.fsencode(path), purpose)) < 0:
        raise _failure(path)
    return int(file)


@contextlib.contextmanager
def _opened(path: str, purpose: int) -> Iterator[int]:
    file = _open(path, purpose)
    try:
        yield file
    finally:
        lib.os_close(file)


def _file_of(descriptor: int) -> int:
    """What libshard calls it."""
    if sys.platform == "win32":
        import msvcrt

        return msvcrt.get_osfhandle(descriptor)
    return descriptor


def open_to_read(path: str) -> int:
    """Returns a descriptor, which keeps nobody from replacing or deleting the file."""
    if sys.platform == "win32":
        import msvcrt

        return msvcrt.open_osfhandle(_open(path, lib.OS_TO_READ), os.O_RDONLY | os.O_NOINHERIT)
    try:
        return os.open(path, os.O_RDONLY | os.O_NONBLOCK)  # a FIFO must not block
    except BlockingIOError:  # a writer holds a lease on it, for a moment
        return os.open(path, os.O_RDONLY)


def _transfer(function: Callable[..., int], descriptor: int, data: Any, offset: int) -> int:
    with ffi.from_buffer(data) as memory:
        if (done := function(_file_of(descriptor), memory, len(memory), offset)) < 0:
            raise _failure()
    return done


def read_at(descriptor: int, size: int, offset: int) -> bytes:
    """Like os.pread."""
    if sys.platform != "win32":
        return os.pread(descriptor, size, offset)
    rest = memoryview(data := bytearray(size))
    while rest and (done := read_into(descriptor, rest, offset + size - len(rest))):
        rest = rest[done:]
    return bytes(memoryview(data)[: size - len(rest)])


def read_into(descriptor: int, room: memoryview, offset: int) -> int:
    """Returns how many bytes it has read, which may be fewer."""
    return _transfer(lib.os_read_at, descriptor, room, offset)


def write_at(descriptor: int, data: memoryview, offset: int) -> int:
    """Likewise."""
    return _transfer(lib.os_write_at, descriptor, data, offset)


def sync(descriptor: int) -> None:
    """Unlike os.fsync, it also empties the disk's own cache on macOS."""
    if not lib.os_sync(_file_of(descriptor)):
        raise _failure()


def sync_path(path: str, is_folder: bool = False) -> None:
    with _opened(path, lib.OS_AS_FOLDER if is_folder else lib.OS_TO_SYNC) as file:
        if lib.os_sync(file):
            return
        failure = _failure(path)
    # Some shares cannot sync a folder, and need not. Windows syncs only what the user may write.
    if failure.errno != errno.EINVAL or not (is_folder or IS_WINDOWS):
        raise failure


def copy_acl(old: str, new: str) -> None:
    """For Windows, where Python cannot read one."""
    with _opened(old, lib.OS_TO_PIN) as model, _opened(new, lib.OS_TO_PIN) as file:
        info = ffi.new("os_info *")
        if not lib.os_examine(model, info) or lib.os_copy_permissions(file, model, info):
            raise _failure(new)


def has_locks(path: str) -> bool:
    """Tries to lock a new file of that name."""
    if (file := lib.os_open_lock(os.fsencode(path), ffi.new("bool *"))) < 0:
        raise _failure(path)
    refusal = lib.os_try_lock(file)
    lib.os_close(file)
    return refusal not in (errno.ENOSYS, errno.ENOLCK, errno.ENOTSUP)


def block_bytes(folder: str) -> int | None:
    return getattr(os.stat(for_os(folder)), "st_blksize", None)


# Sockets


def open_file_limit() -> int:
    """Of the files and sockets that a `Poller` can watch. Negative if there is none."""
    if sys.platform == "win32":
        return 512  # as many as Python's select takes
    import resource

    return resource.getrlimit(resource.RLIMIT_NOFILE)[0]


def socket_error_text(number: int) -> str:
    if not IS_WINDOWS:
        return os.strerror(number)
    known = {errno.ECONNREFUSED: "Connection refused", errno.ECONNRESET: "Connection reset"}
    return known.get(number) or errno.errorcode.get(number, f"error {number}")


if sys.platform == "win32":

    class Poller:
        """Windows has no poll, and its select takes only sockets."""

        def __init__(self) -> None:
            import socket

            self._bell, self._rope = socket.socketpair()
            self._rope.setblocking(False)
            self._wanted = {self._bell.fileno(): (True, False)}

        def watch(self, descriptor: int, reads: bool, writes: bool) -> None:
            self._wanted[descriptor] = reads, writes

        def forget(self, descriptor: int) -> None:
            self._wanted.pop(descriptor, None)

        def wait(self, seconds: float) -> list[int] | None:
            readers, writers = ([d for d, how in self._wanted.items() if how[n]] for n in (0, 1))
            # A connection that fails shows only in the third list.
            ready = set().union(*select.select(readers, writers, writers, seconds))
            if self._bell.fileno() in ready:
                self._bell.recv(4096)
            return list(ready - {self._bell.fileno()}) if ready else None

        def wake(self) -> None:
            with contextlib.suppress(BlockingIOError):
                self._rope.send(b"!")

        def close(self) -> None:
            self._bell.close()
            self._rope.close()

else:

    class Poller:
        """Waits for sockets. Any thread may `wake` it."""

        def __init__(self) -> None:
            self._poll, (self._bell, self._rope) = select.poll(), os.pipe()
            os.set_blocking(self._rope, False)
            self._poll.register(self._bell, select.POLLIN)

        def watch(self, descriptor: int, reads: bool, writes: bool) -> None:
            self._poll.register(descriptor, reads * select.POLLIN | writes * select.POLLOUT)

        def forget(self, descriptor: int) -> None:
            with contextlib.suppress(KeyError):
                self._poll.unregister(descriptor)

        def wait(self, seconds: float) -> list[int] | None:
            """Returns those that are ready, or None if the time has run out."""
            if not (ready := [descriptor for descriptor, _ in self._poll.poll(1000 * seconds)]):
                return None
            if self._bell in ready:
                os.read(self._bell, 4096)
                ready.remove(self._bell)
            return ready

        def wake(self) -> None:
            with contextlib.suppress(BlockingIOError):
                os.write(self._rope, b"!")

        def close(self) -> None:
            os.close(self._bell)
            os.close(self._rope)
            self._bell = self._rope = -1
