"""What a store has cost so far."""

from pyshard._native import Counters
from pyshard.threads import process_lock

_NAMES = (
    *("read_requests", "bytes_read", "write_requests", "bytes_written"),
    *("chunks_decoded", "chunks_encoded"),
)
_lock = process_lock()


class Stats:
    """Counts since the store was opened or `reset`. A local request is one read or write call."""

    read_requests: int
    bytes_read: int
    write_requests: int
    bytes_written: int
    chunks_decoded: int
    chunks_encoded: int

    def __init__(self) -> None:
        self.counters = Counters()
        self._own = dict.fromkeys(_NAMES, 0)

    def __getattr__(self, name: str) -> int:
        if name not in _NAMES:
            raise AttributeError(f"stats have no {name!r}")
        return self._own[name] + self.counters[name]

    @property
    def requests(self) -> int:
        return self.read_requests + self.write_requests

    def reset(self) -> None:
        self._own = {name: -self.counters[name] for name in _NAMES}

    def add(self, **amounts: int) -> None:
        with _lock:
            for name, amount in amounts.items():
                self._own[name] += amount

    def __dir__(self) -> list[str]:
        return [*_NAMES, "requests", "reset"]

    def __reduce__(self) -> tuple[type, tuple[()]]:
        return Stats, ()

    def __repr__(self) -> str:
        return f"Stats({', '.join(f'{n}={getattr(self, n)}' for n in ('requests', *_NAMES))})"
