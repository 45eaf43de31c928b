"""Several writers on one image in a real server's bucket, where there are no locks."""
# ruff: noqa: F811

from concurrent.futures import ThreadPoolExecutor

import numpy as np
from buckets import bucket, on  # noqa: F401

import pyshard
from pyshard import ome


@on("seaweedfs")
def test_painting_and_updating_at_once_and_then_an_archive(bucket):
    url, options = bucket.url, {"storage_options": bucket.options}
    ome.write_image(url, np.ones((16, 16), "u1"), levels=3, **options).create_labels("ids")

    def work(number):
        image, region = ome.open(url, "r+", **options), np.s_[:, 4 * number : 4 * number + 4]
        image.levels[0][region] = 200
        image.build_pyramid(region=region)
        image.update(scale=(1, 2**number), attributes={str(number): number})

    with ThreadPoolExecutor(4) as pool:
        list(pool.map(work, range(4)))
    archive = f"{url}.ozx"
    pyshard.convert(url, archive, **options)
    image = ome.open(archive, **options)
    assert all((level[...] == 200).all() for level in image.levels)
    assert image.attrs.keys() == {"ome", *"0123"} and image.labels["ids"].scales == image.scales
