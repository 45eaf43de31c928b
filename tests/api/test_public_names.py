"""What `help`, `inspect` and an editor tell of every public name."""

import functools
import inspect
import re
import typing
from typing import Any

import pytest

import pyshard
from pyshard import ome, options
from pyshard.nodes.attributes import Attributes
from pyshard.nodes.streams import Stream

TOP_LEVEL = {
    f"{module.__name__}.{name}": getattr(module, name)
    for module in (pyshard, ome)
    for name in module.__all__
    if name != "__version__"
} | {"Stream": Stream, "Attributes": Attributes}


def members_of(kind):
    """Yields its public methods and properties, other than those that Python gives it."""
    names = ["stats"] if kind is pyshard.MemoryStore else dir(kind)
    for name in names:
        member = inspect.getattr_static(kind, name)
        function = member.fget if isinstance(member, property) else member
        function = function.func if isinstance(function, functools.cached_property) else function
        is_ours = inspect.isfunction(function) and function.__module__.startswith("pyshard")
        if is_ours and not name.startswith("_"):
            yield name, function


PUBLIC = TOP_LEVEL | {
    f"{owner}.{name}": member
    for owner, kind in TOP_LEVEL.items()
    if inspect.isclass(kind)
    for name, member in members_of(kind)
}
FUNCTIONS = {name: each for name, each in PUBLIC.items() if inspect.isfunction(each)}
SPELLED_OUT = {name: each for name, each in FUNCTIONS.items() if hasattr(each, "__wrapped__")}


def parameters_of(function):
    return inspect.signature(function).parameters.values()


def test_every_public_name_has_a_docstring():
    assert {"pyshard.Group.create_array", "pyshard.ome.Image.ome_xml"} < PUBLIC.keys()
    assert [name for name, each in PUBLIC.items() if len((each.__doc__ or "").split()) < 3] == []


def test_every_docstring_tells_of_its_keywords():
    untold = [
        f"{name}({each.name}=)"
        for name, function in FUNCTIONS.items()
        for each in parameters_of(function)
        if each.kind is each.KEYWORD_ONLY
        and not re.search(rf"`{each.name}[`=]|^    {each.name}: \S", function.__doc__, re.MULTILINE)
    ]
    assert untold == []


def test_stores_chunks_shards_and_data_have_real_types():
    vague, seen = [], set()
    for name, function in FUNCTIONS.items():
        names = inspect.signature(function).parameters.keys()
        for each in names & {"store", "chunks", "shards", "data"}:
            hint = typing.get_type_hints(function)[each]
            seen.add(each)
            if {Any, object} & {hint, *typing.get_args(hint)}:
                vague.append(f"{name}({each})")
    assert (vague, len(seen)) == ([], 4)


@pytest.mark.parametrize("name", sorted(SPELLED_OUT))
def test_type_checkers_see_the_keywords_that_the_signature_has(name):
    function = SPELLED_OUT[name]
    *own, rest = parameters_of(function.__wrapped__)
    listed = {each.name for each in parameters_of(function)} - {each.name for each in own}
    if function is pyshard.save:
        assert listed == {rest.name, *options.OpenKeywords.__annotations__}
    else:
        (keyword_set,) = typing.get_args(typing.get_type_hints(function.__wrapped__)[rest.name])
        assert listed == keyword_set.__annotations__.keys()


@pytest.mark.parametrize("name", sorted(SPELLED_OUT.keys() - {"pyshard.save"}))
def test_an_unknown_keyword_is_refused(name):
    function = SPELLED_OUT[name]
    with pytest.raises(TypeError, match=rf"{function.__name__}\(\) got an unexpected.*'thread'"):
        function(thread=1)


def test_giving_each_default_changes_nothing(tmp_path):
    def documents(path):
        return {each.relative_to(path): each.read_bytes() for each in path.rglob("zarr.json")}

    for function in (pyshard.create_array, ome.create_image):
        defaults = {p.name: p.default for p in parameters_of(function) if p.kind is p.KEYWORD_ONLY}
        plain, spelled = (tmp_path / each / function.__name__ for each in ("plain", "spelled"))
        function(plain, (300, 600), "u2")
        function(spelled, (300, 600), "u2", **defaults)
        assert documents(plain) == documents(spelled) != {}


def test_a_warning_names_the_callers_line(tmp_path):
    pyshard.create_array(tmp_path / "a", data=[1, 2], zarr_format=2, compressors="bz2")
    with pytest.warns(UserWarning, match="without bz2") as caught:
        pyshard.convert(tmp_path / "a", tmp_path / "b")
    assert [each.filename for each in caught] == [__file__]
