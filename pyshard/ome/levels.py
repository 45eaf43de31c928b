"""The arrays of an image's levels: naming and creating them."""

import re

from pyshard.arrays import Array
from pyshard.format.documents import Document
from pyshard.hierarchy import drafts, transaction
from pyshard.hierarchy.drafts import Change
from pyshard.ome.tree import Hierarchy
from pyshard.stores.location import join


def path_like(first: str, number: int) -> str:
    """Follows the first level's name: "s1" for "s0", and "scale1/image" for "scale0/image"."""
    path, count = re.subn(r"(?<!\d)0+(?!\d)", lambda m: f"{number:0{len(m[0])}}", first, count=1)
    return path if count else str(number)


def create(
    hierarchy: Hierarchy, image: str, path: str, document: Document, v2_attributes: Document
) -> Array:
    parts = path.split("/")
    for depth in range(1, len(parts)):
        hierarchy.ensure_group(join(image, *parts[:depth]))
    draft = drafts.array(hierarchy.store.child(join(image, path)), document, v2_attributes)
    node = transaction.put(hierarchy.settings, Change({"": draft}))
    hierarchy.remember(join(image, path), node)
    return hierarchy.array(join(image, path))
