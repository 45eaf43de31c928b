"""Where an image's label images are, and how one is told from other images."""

from __future__ import annotations

from pyshard.ome.node import IMAGE, LABELS, ImageNode, OmeNode


def label_list(image: ImageNode) -> OmeNode[dict[str, None]]:
    """The group that holds and lists the label images. It need not exist."""
    return image.child("labels", LABELS)


def label_names(image: ImageNode) -> dict[str, None]:
    listed = label_list(image)
    return {} if listed.raw is None else listed.model


def label_node(image: ImageNode, name: str) -> ImageNode:
    return label_list(image).child(name, IMAGE)


def label_nodes(image: ImageNode) -> list[ImageNode]:
    return [label_node(image, name) for name in label_names(image)]


def is_labels(image: ImageNode) -> bool:
    return "image-label" in image.ome or "labels" in image.path.split("/")[:-1]


def seems_labels(image: ImageNode) -> bool:
    """Real label images often lack "image-label", but they are in a folder named so."""
    return is_labels(image) or image.where.split("/")[-2:-1] == ["labels"]


def check_not_averaged(image: ImageNode, method: str | None) -> None:
    """For a label image."""
    if method == "mean":
        raise ValueError(
            f"{image.where}: the mean of label values is no label; use method='mode' or 'stride'"
        )
