"""A stream into an image's first level that fills the lower ones on its way."""

from __future__ import annotations

import itertools

from pyshard.arrays import engine_of
from pyshard.engine.kernels import check_method
from pyshard.engine.stream.levels import Lower
from pyshard.errors import UnsupportedError
from pyshard.format import boxes
from pyshard.nodes.streams import Stream
from pyshard.ome.node import ImageNode
from pyshard.ome.pyramid import Pyramid
from pyshard.ome.writing import changes


def start(node: ImageNode, index: int | None) -> Stream:
    """The image's turn keeps its levels as they were planned for, until the stream has them."""
    turn, stream = changes.turn_on(node), None
    try:
        turn.acquire()  # not `run`, since the stream's claims outlast it
        stream = _open(Pyramid(node.fresh()), index)
        turn.check()
    except BaseException:
        if stream:
            stream.close()
        raise
    finally:
        turn.release()
    return stream


def _open(image: Pyramid, index: int | None) -> Stream:
    image.check_finished()
    levels = image[:]
    method, lower = image.usual_method(), []
    check_method(method, levels[0].dtype)
    for step, (fine, coarse) in zip(image.steps(), itertools.pairwise(levels), strict=True):
        factors = step.factors
        if (
            not factors
            or coarse.shape[1:] != boxes.divided_up(fine.shape, factors)[1:]
            or max(factors[:-3], default=1) > 1
            or coarse.dtype.newbyteorder("=") != fine.dtype.newbyteorder("=")
        ):
            raise UnsupportedError(
                f"{coarse.store}: a stream cannot compute it from the level above; call "
                "build_pyramid first, or stream into levels[0] alone"
            )
        lower.append(Lower(engine_of(coarse), factors, method))

    def shown() -> None:
        for level in levels:
            level.refresh()

    return Stream(engine_of(levels[0]), index, lower, shown)
