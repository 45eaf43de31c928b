"""A stand-in for the tensors of other libraries."""

import numpy as np


class Tensor:
    """Like PyTorch's: its type is not NumPy's, and one item of any shape passes for an integer."""

    dtype = object()

    def __init__(self, values):
        self._values = np.asarray(values)
        self.shape = self._values.shape

    def __array__(self, dtype=None, copy=None):
        return np.asarray(self._values, dtype)

    def __len__(self):
        return len(self._values)

    def __getitem__(self, key):
        return Tensor(self._values[key])

    def __index__(self):
        if self._values.size != 1:
            raise TypeError("only a tensor of one item is an index")
        return int(self._values.item())
