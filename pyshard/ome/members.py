"""Mappings and sequences whose items are opened on first use."""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from typing import TYPE_CHECKING, Any, TypeVar

from pyshard.errors import MissingMemberError

if TYPE_CHECKING:
    from pyshard.ome.node import OmeNode

N = TypeVar("N", bound="OmeNode")
T = TypeVar("T")


class Members(Mapping[str, N]):
    """`[name]` fetches the member's document, so that a broken one fails there. `values()` and
    `items()` fetch none: their members fail when they are used."""

    def __init__(
        self,
        where: str,
        noun: str,
        names: Callable[[], Collection[str]],
        handle: Callable[[str], N],
        has: Callable[[str], bool] | None = None,
        read_ahead: Callable[[str], None] | None = None,
    ) -> None:
        self._where, self._noun = where, noun
        self._names, self._handle, self._has = names, handle, has
        self._read_ahead = read_ahead

    def __contains__(self, name: object) -> bool:
        return isinstance(name, str) and (self._has(name) if self._has else name in self._names())

    def __getitem__(self, name: str) -> N:
        if self._read_ahead and isinstance(name, str):
            self._read_ahead(name)
        if name not in self:
            raise MissingMemberError(f"{self._where}: it lists no {self._noun} {name!r}")
        member = self._handle(name)
        member._load()
        return member

    def __iter__(self) -> Iterator[str]:
        return iter(self._names())

    def __len__(self) -> int:
        return len(self._names())

    def items(self) -> Any:
        return {name: self._handle(name) for name in self}.items()

    def values(self) -> Any:
        return dict(self.items()).values()

    def __repr__(self) -> str:
        return f"<{self._noun}s of {self._where}>"


class LazySequence(Sequence[T]):
    def __init__(self, length: int, item: Callable[[int], T]) -> None:
        self._length, self._item = length, item

    def __len__(self) -> int:
        return self._length

    def __getitem__(self, index: Any) -> Any:
        try:
            chosen = range(self._length)[index]
        except IndexError:
            raise IndexError(f"level {index} is out of range: there are {self._length}") from None
        return list(map(self._item, chosen)) if isinstance(chosen, range) else self._item(chosen)

    def __repr__(self) -> str:
        return f"<{self._length} level{'s' * (self._length != 1)}>"
