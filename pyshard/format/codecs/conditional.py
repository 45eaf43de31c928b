"""The codec "conditional": a header's bits tell which of its codecs a chunk went through."""

from collections.abc import Sequence

from pyshard.format.codecs.steps import Data, Items, RunCodecs, Step, as_bytes
from pyshard.format.documents import Document, field, integer
from pyshard.format.model import Codec


def completed(config: Document, item_size: int) -> Document:
    count = len(field(config, "codecs", list | tuple))
    bits = integer(config, "header_bits", -(-count // 8) * 8, count, 1 << 16)
    if bits % 8:
        raise ValueError(f"'header_bits' must be a multiple of 8, not {bits}")
    return {"codecs": config["codecs"], "header_bits": bits}


def step(config: Document, items: Items, held: Sequence[Codec], run: RunCodecs) -> Step:
    """It decodes any choice of its codecs, and encodes with them all."""
    size = config["header_bits"] // 8
    header, everything = (2 ** len(held) - 1).to_bytes(size, "little"), run(held)

    def decode(data: Data) -> Data:
        raw = as_bytes(data)
        mask = int.from_bytes(raw[:size].tobytes(), "little")
        if len(raw) < size or mask >> len(held):
            raise ValueError("its header is cut short, or names codecs that are not listed")
        return run([each for bit, each in enumerate(held) if mask >> bit & 1]).decode(raw[size:])

    return Step(lambda data: header + bytes(everything.encode(data)), decode)
