"""Arrays that other implementations wrote, with known values."""

import hashlib
import json

import numpy as np
import pytest

import pyshard


def digest(values):
    if values.dtype.kind == "T":
        data = json.dumps(values.tolist(), ensure_ascii=False).encode()
    else:
        data = np.ascontiguousarray(values, values.dtype.newbyteorder("<")).tobytes()
    return hashlib.sha256(data).hexdigest()


@pytest.mark.parametrize(("tier", "count"), [("core", 436), ("extended", 86)])
def test_every_array_has_the_recorded_values(corpus, tier, count):
    entries = [e for e in json.loads((corpus / "manifest.json").read_text()) if e["tier"] == tier]
    assert len(entries) == count
    wrong = {}
    for entry in entries:
        try:
            array = pyshard.open_array(corpus / entry["path"])
            if [list(array.shape), digest(array[...])] != [entry["shape"], entry["sha256"]]:
                wrong[entry["path"]] = "wrong values"
        except pyshard.PyshardError as error:
            wrong[entry["path"]] = str(error)
    assert not wrong, json.dumps(wrong, indent=1)
