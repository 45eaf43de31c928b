from html.parser import HTMLParser

import numpy as np
from ome_files import multiscales, write_group

import pyshard
from pyshard import ome

HOSTILE = "\"'><img src=x onerror=alert(1)>&lt;$"


class Page(HTMLParser):
    def __init__(self, node):
        super().__init__()
        self.text, self.titles, self.open = "", [], []
        self.feed(node._repr_html_())
        assert not self.open

    def handle_starttag(self, tag, attributes):
        attributes = dict(attributes)
        assert tag in ("div", "span", "b", "table", "tr", "th", "td", "img")
        if tag == "img":
            assert attributes.pop("src").startswith("data:image/png;base64,")
        assert attributes.keys() <= {"style", "title"}
        assert "url(" not in attributes.get("style", "")
        self.titles += [attributes["title"]] if "title" in attributes else []
        self.open += [tag] * (tag != "img")

    def handle_endtag(self, tag):
        assert self.open.pop() == tag

    def handle_data(self, data):
        self.text += data


def test_an_array(tmp_path):
    array = pyshard.create_array(
        tmp_path / HOSTILE, (30, 20), "T", fill_value=HOSTILE, dimension_names=[HOSTILE, None]
    )
    array.store.stats.reset()
    page = Page(array)
    assert page.text.count(HOSTILE) == 3
    assert "30 \N{MULTIPLICATION SIGN} 20" in page.text and "zstd" in page.text
    assert array.store.stats.requests == 0
    assert "scalar" in Page(pyshard.create_array(pyshard.MemoryStore(), (), "f4")).text


def test_an_image(path):
    omero = {"channels": [{"label": HOSTILE, "color": "fff;background:url(x)"}, {}]}
    axes = [{"name": HOSTILE, "type": HOSTILE, "unit": HOSTILE}, {"name": "x"}]
    document = multiscales([HOSTILE, "missing"], name=HOSTILE)
    document["multiscales"][0]["axes"] = axes
    write_group(path, document | {"omero": omero})
    pyshard.create_array(path / HOSTILE, data=np.ones((5, 7), "i2"))
    text = Page(ome.open(path)).text
    assert text.count(HOSTILE) == 6
    assert "5 \N{MULTIPLICATION SIGN} 7" in text and "does not exist" in text


def test_a_plate_and_a_well(path):
    plate = {
        "name": HOSTILE,
        "rows": [{"name": HOSTILE}],
        "columns": [{"name": "1"}, {"name": HOSTILE}],
        "acquisitions": [{"id": 0, "name": HOSTILE}],
        "wells": [{"path": f"{HOSTILE}/1"}, {"path": "astray"}],
    }
    write_group(path, {"plate": plate})
    write_group(path / "astray", {"well": {"images": [{"path": HOSTILE}]}})
    page = Page(ome.open(path))
    assert page.text.count(HOSTILE) == 4 and "astray" in page.text
    assert page.titles == [f"{HOSTILE}/1"]
    assert HOSTILE in Page(ome.open(path).wells["astray"]).text
