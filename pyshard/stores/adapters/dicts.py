"""A user's dict, which may hold bytes or zarr-python's buffers."""

from typing import Any

from pyshard.errors import StoreError
from pyshard.stores.memory import MemoryBackend


def _is_buffer(value: object) -> bool:
    return hasattr(value, "as_numpy_array")


class DictBackend(MemoryBackend):
    """One that zarr-python has filled gets its buffers from us too, since it reads nothing else."""

    def __init__(self, objects: dict[str, Any]) -> None:
        super().__init__(objects, f"memory://{id(objects):x}")  # locks go by the name
        self._buffer_type: Any = None
        for first in objects.values():
            self._buffer_type = type(first) if _is_buffer(first) else None
            break

    def _unwrap(self, value: Any) -> Any:
        try:
            return memoryview(value.as_numpy_array() if _is_buffer(value) else value)
        except TypeError:
            raise StoreError(
                f"{self.name}: the dict holds a {type(value).__name__}, and a store's values are "
                "bytes or zarr-python's buffers"
            ) from None

    def _wrap(self, data: Any) -> Any:
        return self._buffer_type.from_bytes(bytes(data)) if self._buffer_type else bytes(data)
