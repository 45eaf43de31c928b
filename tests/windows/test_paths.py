"""Windows' ways to spell a path, and the names that it cannot tell apart."""

import builtins
import os
import shutil
import tempfile
from pathlib import Path

import numpy as np
import pytest
from peers import assert_peers_read, assert_same

import pyshard
from pyshard import ome
from pyshard._native import system
from pyshard.cli import main

DATA = np.arange(64, dtype="i4").reshape(8, 8)
LAYOUT = {"chunks": (2, 2), "shards": (4, 8)}


def contents(folder):
    return {file: file.read_bytes() for file in folder.rglob("*") if file.is_file()}


def short_name(path):
    import cffi

    ffi = cffi.FFI()
    ffi.cdef("unsigned GetShortPathNameW(const wchar_t *, wchar_t *, unsigned);")
    short = ffi.new("wchar_t[]", 1000)
    assert ffi.dlopen("kernel32").GetShortPathNameW(str(path), short, len(short))
    if Path(ffi.string(short)).name == path.name:
        pytest.skip("this drive has no short names")
    return ffi.string(short)


SPELLINGS = {
    "backslashes": str,
    "slashes": Path.as_posix,
    "upper case": lambda path: str(path).upper(),
    "lower case": lambda path: str(path).lower(),
    "trailing dot": lambda path: f"{path}.",
    "trailing space": lambda path: f"{path} ",
    "dots": lambda path: f"{path}\\nowhere\\..\\",
    "short": short_name,
    "literal": lambda path: f"\\\\?\\{path}",
    "no drive": lambda path: str(path)[2:],
    "relative": lambda path: path.name,
    "relative to a drive": lambda path: path.drive + path.name,
    "URL": Path.as_uri,
    "URL without a third slash": lambda path: f"file://{path.as_posix()}",
}


@pytest.mark.parametrize("spell", SPELLINGS.values(), ids=SPELLINGS)
def test_each_spelling_is_the_same_place(tmp_path, monkeypatch, spell):
    monkeypatch.chdir(tmp_path)
    folder = tmp_path / "Some long group.zarr"
    pyshard.create_group(folder).create_array("a", data=DATA, **LAYOUT)
    before, other = contents(folder), spell(folder)
    assert_same(pyshard.open_group(other)["a"][...], DATA)
    for source, target in [(folder / "a", other), (other, folder / "a/b"), (other, folder)]:
        with pytest.raises(ValueError, match="inside"):
            pyshard.convert(source, target, overwrite=True)
    assert contents(folder) == before


def live_a_life(folder):
    """Uses most of what touches files. `folder` is a string that ends with a separator."""
    root = pyshard.create_group(f"{folder}g.zarr", durable=True)
    array = root.create_array("inner/a", data=DATA, **LAYOUT)
    pyshard.consolidate_metadata(f"{folder}g.zarr")
    array[0] = 0
    with array.stream() as out:
        out.write(DATA[0])
    expected = np.vstack([0 * DATA[:1], DATA[1:], DATA[:1]])
    root.move("inner/a", "b")
    root.create_array("inner", data=DATA, overwrite=True)
    pyshard.convert(f"{folder}g.zarr", f"{folder}copy.zarr", chunks=(3, 3))
    assert_same(pyshard.open_array(f"{folder}copy.zarr/b")[...], expected)
    ome.write_image(f"{folder}image.zarr", DATA, axes="yx", levels=2)
    for _ in range(2):
        pyshard.convert(f"{folder}image.zarr", f"{folder}image.ozx", overwrite=True)
    assert_same(pyshard.open_group(f"{folder}image.ozx")["0"][...], DATA)
    del root["inner"]
    assert list(root) == ["b"]
    assert main(["doctor", folder]) == 0
    return expected


def test_a_path_may_hold_any_unicode(tmp_path):
    folder = tmp_path / "größe 数据 🔬"
    expected = live_a_life(f"{folder}\\")
    assert_peers_read(folder / "g.zarr/b", expected)
    assert_same(pyshard.open_array((folder / "g.zarr/b").as_uri())[...], expected)


def test_a_path_may_be_long(tmp_path, monkeypatch):
    """Wine takes long paths in any spelling, so they are refused here as Windows refuses them."""

    def strict(function):
        def checked(path, *arguments, **options):
            if isinstance(path, str | Path) and len(str(path)) >= 248:
                assert str(path).startswith("\\\\?\\") and "/" not in str(path)
            return function(path, *arguments, **options)

        return checked

    with monkeypatch.context() as patch:
        for module, names in {
            os: "stat lstat scandir listdir open mkdir rmdir access utime chmod rename unlink",
            os.path: "isdir isfile islink exists lexists",
            builtins: "open",
        }.items():
            for name in names.split():
                patch.setattr(module, name, strict(getattr(module, name)))
        live_a_life(str(tmp_path) + f"\\{'long' * 25}" * 4 + "\\")
    shutil.rmtree(system.for_os(tmp_path.as_posix()))


def test_a_path_may_be_on_a_share():
    if not (share := os.environ.get("PYSHARD_TEST_SHARE")):
        pytest.skip("PYSHARD_TEST_SHARE names no share")
    with tempfile.TemporaryDirectory(dir=share + "\\") as folder:
        expected = live_a_life(folder + "\\")
        array = Path(folder, "g.zarr/b")
        for other in (array.as_uri(), array.as_posix(), f"\\\\?\\UNC{str(array)[1:]}"):
            assert_same(pyshard.open_array(other)[...], expected)
            with pytest.raises(ValueError, match="inside"):
                pyshard.convert(other, array.parent, overwrite=True)


UNSTORABLE = ["CON", "nul.txt", "com1", "a.", "a ", "a:b", "a:", "what?", "a*", 'a"', "x/AUX/y"]


@pytest.mark.parametrize("name", [*UNSTORABLE, "A", "A/b"])
def test_a_member_that_windows_cannot_store_or_tell_apart_is_refused(path, name):
    root = pyshard.create_group(path)
    root.create_array("a", data=DATA)
    root.create_group("other")
    before = contents(path)
    for attempt in (
        lambda: root.create_array(name, data=-DATA, overwrite=True),
        lambda: root.create_group(name, overwrite=True),
        lambda: pyshard.create_array(path, path=name, data=-DATA, overwrite=True),
        lambda: root.move("other", name),
        lambda: root.__delitem__(name),
        lambda: root[name],
    ):
        with pytest.raises(ValueError, match="Windows"):
            attempt()
    assert name not in root
    assert contents(path) == before


def test_nor_does_a_short_name_reach_a_member(path):
    root = pyshard.create_group(path)
    root.create_array("a long name", data=DATA)
    with pytest.raises(ValueError, match="a long name"):
        root.create_group(Path(short_name(path / "a long name")).name, overwrite=True)


@pytest.mark.parametrize("name", ["NUL", "a:b", "what?"])
def test_nor_may_a_new_store_have_such_a_name(tmp_path, name):
    with pytest.raises(ValueError, match="Windows"):
        pyshard.create_array(f"{tmp_path}\\{name}", data=DATA)
    assert not os.listdir(tmp_path)


@pytest.mark.parametrize("names", [("a", "A"), ("x/a", "X/b"), ("a", "aux")])
@pytest.mark.parametrize("exists", [False, True])
def test_a_copy_of_such_members_is_refused_before_it_begins(path, names, exists):
    source = pyshard.MemoryStore()
    for name in names:
        pyshard.open_group(source, mode="a").create_array(name, data=DATA)
    if exists:
        pyshard.create_array(path, data=DATA)
    before = contents(path)
    with pytest.raises(ValueError, match="Windows"):
        pyshard.convert(source, path, overwrite=True)
    assert contents(path) == before


def test_the_wheel_brings_its_compressors_and_their_licences(path):
    for codec in ("zstd", "lz4", "gzip", "blosc"):
        array = pyshard.create_array(path, data=DATA, compressors=codec, overwrite=True)
        assert_same(array[...], DATA)
    folder = Path(system.__file__).with_name("libraries")
    for name in ("lz4", "deflate"):
        assert str(folder / f"{name}.dll") in pyshard._native.providers()[name]
    for name in ("lz4-c", "libdeflate", "libwinpthread"):
        texts = b"".join(contents(folder / "licences" / name).values())
        assert b"Copyright" in texts
