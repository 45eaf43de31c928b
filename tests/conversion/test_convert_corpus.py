"""Converting other implementations' files, OME-Zarr among them."""

import json
import math

import http_server
import jsonschema
import numpy as np
import pytest
import referencing
import zarr
from peers import assert_same, read_tensorstore

import pyshard

pytestmark = pytest.mark.filterwarnings("ignore")


def attributes_of(folder):
    if (folder / "zarr.json").exists():
        return json.loads((folder / "zarr.json").read_text())["attributes"]
    return json.loads((folder / ".zattrs").read_text()) if (folder / ".zattrs").exists() else {}


@pytest.fixture(scope="module")
def is_valid(corpus):
    def load(version):
        files = (corpus / "ngff-suites" / version / "schemas").glob("*.schema")
        schemas = {file.stem: json.loads(file.read_text()) for file in files}
        draft = referencing.jsonschema.DRAFT202012
        registry = referencing.Registry().with_resources(
            (schema["$id"], draft.create_resource(schema)) for schema in schemas.values()
        )
        return {
            name: jsonschema.Draft202012Validator(schema, registry=registry)
            for name, schema in schemas.items()
        }

    validators = {version: load(version) for version in ("0.4", "0.5")}
    return lambda version, schema, attributes: validators[version][schema].is_valid(attributes)


SCHEMAS = {
    "multiscales": "image",
    "image-label": "label",
    "plate": "plate",
    "well": "well",
    "bioformats2raw.layout": "bf2raw",
    "series": "ome",
}


@pytest.fixture(scope="module")
def converted(corpus, tmp_path_factory):
    """Each outermost OME-Zarr up to 0.4, and its conversion."""
    entries = json.loads((corpus / "ome.json").read_text())
    paths = [corpus / each["path"] for each in entries if each["version"][:3] <= "0.4"]
    roots = [path for path in paths if not set(path.parents) & set(paths)]
    pairs = [(root, tmp_path_factory.mktemp("ome") / "converted.zarr") for root in roots]
    assert len(pairs) >= 15
    for source, target in pairs:
        pyshard.convert(source, target, verify=True)
    return pairs


def test_ome_pixels_and_files_are_equal(converted):
    compared = 0
    for source, target in converted:
        for file in source.rglob(".zarray"):
            old, new = file.parent, target / file.parent.relative_to(source)
            array = zarr.open_array(old, mode="r")
            key = tuple(slice(0, 600) for _ in array.shape)  # some are only a huge fill value
            assert_same(zarr.open_array(new, mode="r")[key], array[key])
            if array.size < 1 << 22:
                assert_same(read_tensorstore(new), array[...])
            compared += 1
        for file in source.rglob("*.xml"):
            assert (target / file.relative_to(source)).read_bytes() == file.read_bytes()
    assert compared > 50


def test_ome_attributes_stay_valid(converted, is_valid):
    checked = set()
    for source, target in converted:
        for file in source.rglob(".zgroup"):
            folder = target / file.parent.relative_to(source)
            old, new = attributes_of(file.parent), attributes_of(folder)
            assert old.keys() == (new.keys() | new.get("ome", {}).keys()) - {"ome", "version"}
            assert not new.keys() & {*SCHEMAS, "labels", "omero"}
            for key in old.keys() & SCHEMAS:
                is_older = '"0.4' not in json.dumps(old) and key == "multiscales"
                if is_older or is_valid("0.4", SCHEMAS[key], old):
                    assert is_valid("0.5", SCHEMAS[key], new), folder
                    checked.add(key)
            for scales in new.get("ome", {}).get("multiscales", []):
                names = tuple(axis["name"] for axis in scales["axes"])
                for level in scales["datasets"]:
                    if (folder / level["path"]).exists():
                        assert pyshard.open(folder / level["path"]).dimension_names == names
    assert checked == set(SCHEMAS)


def test_ome_zarr_models_accepts_what_it_did(converted):
    models = pytest.importorskip("ome_zarr_models")
    accepted = 0
    for source, target in converted:
        try:
            before = models.open_ome_zarr(zarr.open_group(source, mode="r"))
        except RuntimeError:
            continue
        if type(before).__name__ == "BioFormats2Raw":  # it has no such model for 0.5
            continue
        after = models.open_ome_zarr(zarr.open_group(target, mode="r"))
        assert (type(after).__name__, after.ome_zarr_version) == (type(before).__name__, "0.5")
        accepted += 1
    assert accepted >= 8


def test_the_valid_cases_of_the_specification(corpus, is_valid):
    checked = 0
    for name in ("image", "label", "plate", "well"):
        suite = json.loads((corpus / f"ngff-suites/0.4/tests/{name}_suite.json").read_text())
        for case in suite["tests"]:
            if case["valid"] and is_valid("0.4", name, case["data"]):
                store = pyshard.MemoryStore()
                pyshard.create_group(store, zarr_format=2, attributes=case["data"])
                result = pyshard.convert(store, pyshard.MemoryStore())
                assert is_valid("0.5", name, result.attrs.asdict()), case
                checked += 1
    assert checked >= 10


@pytest.mark.parametrize(
    "path", ["ome2024-ngff-challenge/hcs.zarr", "ome2024-ngff-challenge/bf2raw.zarr"]
)
def test_ome_over_http_needs_no_listing(corpus, converted, tmp_path, path):
    def files_of(folder):
        return {p.relative_to(folder): p.read_bytes() for p in folder.rglob("*") if p.is_file()}

    with http_server.serve(corpus) as server:
        pyshard.convert(f"{server.url}/{path}", tmp_path / "b")
    assert files_of(tmp_path / "b") == files_of(dict(converted)[corpus / path])


def test_every_array(corpus, tmp_path):
    done = 0
    for number, entry in enumerate(json.loads((corpus / "manifest.json").read_text())):
        source = pyshard.open_array(corpus / entry["path"])
        if any(source.dtype[name].shape for name in source.dtype.names or ()):
            with pytest.raises(pyshard.UnsupportedError, match="fields with a shape"):
                pyshard.convert(source, tmp_path / str(number))
        elif source.dtype.names:  # which zarr-python 3.1 cannot read in v3
            target = pyshard.convert(source, tmp_path / str(number))
            assert_same(target[...], source[...])
        elif source.nbytes < 1 << 20:
            pyshard.convert(source, tmp_path / str(number), verify=True)
            done += 1
            if source.size > 50 * math.prod(source.chunks):  # too slow for zarr-python
                continue
            found = zarr.open_array(tmp_path / str(number), mode="r")[...]
            if source.dtype.kind in "TO":
                assert np.asarray(found).tolist() == np.asarray(source).tolist()
            else:
                assert_same(found, source[...])
    assert done > 350
