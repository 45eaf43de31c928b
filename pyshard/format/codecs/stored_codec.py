"""A codec as `Array.filters`, `serializer` and `compressors` give it."""

import copy
from typing import Any


def _comparable(value: Any) -> Any:
    """Objects have tuples for lists, and name the switches that a document leaves off."""
    if isinstance(value, dict):
        return {key: _comparable(each) for key, each in value.items() if each is not False}
    return list(map(_comparable, value)) if isinstance(value, list | tuple) else value


class StoredCodec(dict[str, Any]):
    """Its JSON, which both pyshard and zarr-python take for a new array. Like zarr-python's
    objects, it has its settings as attributes, and equals an object with the same JSON."""

    def to_dict(self) -> dict[str, Any]:
        return copy.deepcopy(dict(self))

    def __getattr__(self, name: str) -> Any:
        settings = dict(self) | self.get("configuration", {})
        if "id" in self:
            settings["codec_id"] = self["id"]
        if name not in settings:
            raise AttributeError(f"the codec {self} has no setting {name!r}")
        return settings[name]

    def __eq__(self, other: Any) -> bool:
        for method in ("to_dict", "get_config"):
            if hasattr(other, method):
                other = getattr(other, method)()
        return bool(_comparable(self) == _comparable(other))

    def __ne__(self, other: Any) -> bool:
        return not self == other
