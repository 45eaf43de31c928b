"""The manual's examples run, its links lead somewhere, and the source files that it names exist."""

import re
import subprocess
import sys

import pytest
from conftest import ROOT

PAGES = [ROOT / "README.md", ROOT / "CHANGELOG.md", *sorted(ROOT.glob("docs/**/*.md"))]
CONTRIBUTORS_PAGES = [ROOT / "docs/architecture.md", *sorted(ROOT.glob("docs/contributing/*.md"))]
SOURCE_FOLDERS = ("pyshard/", "csrc/", "tests/", "bench/", "examples/", "docs/", ".ci/")


def name_of(page):
    return page.relative_to(ROOT).as_posix()


def examples(page):
    return re.findall(r"^```python\n(.*?)^```", page.read_text(), flags=re.DOTALL | re.MULTILINE)


def prose(page):
    return re.sub(r"^```.*?^```", "", page.read_text(), flags=re.DOTALL | re.MULTILINE)


def anchors(page):
    """Returns the anchor of each heading, as GitHub spells it."""
    headings = re.findall(r"^#+ (.*)", prose(page), flags=re.MULTILINE)
    return [re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings]


def links(page):
    """Returns the file and the anchor, which may be empty, of each link within the repository."""
    text = re.sub(r"`[^`]*`", "", prose(page))
    found = re.findall(r"\]\((?!https?://)([^)#]*)#?([^)]*)\)", text)
    return [((page.parent / path).resolve() if path else page, anchor) for path, anchor in found]


def source_paths(page):
    """Returns each path in backticks that begins with a source folder or names a source file."""
    words = re.findall(r"`([^`\s]+)[^`]*`", prose(page))
    return [w for w in words if w.startswith(SOURCE_FOLDERS) or w.endswith((".py", ".c", ".h"))]


@pytest.mark.parametrize("page", [page for page in PAGES if examples(page)], ids=name_of)
def test_examples_run(page, tmp_path):
    """Each page's run in order, in an empty folder."""
    program = "\n".join(examples(page))
    result = subprocess.run(
        [sys.executable, "-c", program], cwd=tmp_path, capture_output=True, text=True
    )
    assert result.returncode == 0, result.stderr


@pytest.mark.parametrize("page", PAGES, ids=name_of)
def test_links_lead_to_files_and_headings(page):
    assert [path for path, _ in links(page) if not path.exists()] == []
    # Of two headings with one anchor, a link could mean either.
    unclear = [(path, to) for path, to in links(page) if to and anchors(path).count(to) != 1]
    assert unclear == []


def test_the_readme_links_to_every_page():
    linked = {path for path, _ in links(ROOT / "README.md")}
    assert [name_of(page) for page in PAGES[1:] if page.resolve() not in linked] == []


@pytest.mark.parametrize("page", CONTRIBUTORS_PAGES, ids=name_of)
def test_source_paths_exist(page):
    """They are written from the repository's root."""
    assert [path for path in source_paths(page) if not (ROOT / path).exists()] == []
