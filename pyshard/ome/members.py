"""Mappings and sequences whose items are opened on first use."""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from typing import Any, TypeVar

from pyshard.arrays import Array
from pyshard.errors import MissingMemberError
from pyshard.ome.pyramid import StoredImage

N = TypeVar("N")


class Members(Mapping[str, N]):
    """`[name]` fetches the member's document, so that a broken one fails there. `values()` and
    `items()` fetch none: their members fail when they are used."""

    def __init__(
        self,
        where: str,
        noun: str,
        names: Callable[[], Collection[str]],
        stored: Callable[[str], Any],
        public: Callable[[Any], N],
    ) -> None:
        self._where, self._noun = where, noun
        self._names, self._stored, self._public = names, stored, public

    def __contains__(self, name: object) -> bool:
        return isinstance(name, str) and name in self._names()

    def __getitem__(self, name: str) -> N:
        if name not in self:
            raise MissingMemberError(f"{self._where}: it lists no {self._noun} {name!r}")
        member = self._stored(name)
        member.load()
        return self._public(member)

    def __iter__(self) -> Iterator[str]:
        return iter(self._names())

    def __len__(self) -> int:
        return len(self._names())

    def items(self) -> Any:
        return {name: self._public(self._stored(name)) for name in self}.items()

    def values(self) -> Any:
        return dict(self.items()).values()

    def __repr__(self) -> str:
        return f"<{self._noun}s of {self._where}>"


class Levels(Sequence[Array]):
    def __init__(self, image: StoredImage) -> None:
        image.load()
        self._image = image

    def __len__(self) -> int:
        return len(self._image.model.paths)

    def __getitem__(self, index: Any) -> Any:
        try:
            chosen = range(len(self))[index]
        except IndexError:
            raise IndexError(f"level {index} is out of range: there are {len(self)}") from None
        level = self._image.level
        return list(map(level, chosen)) if isinstance(chosen, range) else level(chosen)

    def __repr__(self) -> str:
        return f"<{len(self)} level{'s' * (len(self) != 1)}>"
