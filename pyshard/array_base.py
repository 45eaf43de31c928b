"""What an array and a lazy view of one have in common."""

from __future__ import annotations

import abc
import datetime
import math
import numbers

import numpy as np


class ArrayBase(abc.ABC):
    @property
    @abc.abstractmethod
    def shape(self) -> tuple[int, ...]: ...

    @property
    @abc.abstractmethod
    def dtype(self) -> np.dtype: ...

    @property
    def ndim(self) -> int:
        """The number of dimensions."""
        return len(self.shape)

    @property
    def size(self) -> int:
        """The number of items."""
        return math.prod(self.shape)

    @property
    def nbytes(self) -> int:
        """What its values would take in memory, without the text of strings of any length."""
        return self.size * self.dtype.itemsize

    def __len__(self) -> int:
        if not self.shape:
            raise TypeError("len() of unsized object")
        return self.shape[0]

    def _is_value(self, other: object) -> bool:
        """Whether NumPy would compare it with each item. Its own objects do that by themselves."""
        values: tuple[type, ...] = (numbers.Number, list, datetime.date, datetime.timedelta)
        if self.dtype.kind in "USTOVMm":
            values += (str, bytes, tuple)
        return isinstance(other, values) and not isinstance(other, np.generic)
