"""Gives MkDocs the pages that are not in docs/: the README, the changelog, the source files that
pages link to, and the reference."""

import re
import runpy
from pathlib import Path

from mkdocs.config.defaults import MkDocsConfig
from mkdocs.structure.files import File, Files, InclusionLevel

HERE = Path(__file__).parent
ROOT = HERE.parent.parent
_SOURCE_LINK = re.compile(r"\]\((?:\.\./)*(LICENSE|(?:csrc|examples|tests)/[\w./]+)\)")


def _source_page(path: str) -> str:
    language = Path(path).suffix[1:].replace("h", "c") or "text"
    return f"# {path}\n\n````{language}\n{(ROOT / path).read_text()}````\n"


def on_files(files: Files, config: MkDocsConfig) -> Files:
    pages = runpy.run_path(str(HERE / "reference.py"))["pages"]()
    for name, source in (("index.md", "README.md"), ("CHANGELOG.md", "CHANGELOG.md")):
        pages[name] = (ROOT / source).read_text().replace("](docs/", "](")
    for name, text in pages.items():
        files.append(File.generated(config, name, content=text))
    texts = [each.content_string for each in files.documentation_pages()]
    for path in sorted({path for text in texts for path in _SOURCE_LINK.findall(text)}):
        content, hidden = _source_page(path), InclusionLevel.NOT_IN_NAV
        files.append(File.generated(config, f"source/{path}.md", content=content, inclusion=hidden))
    return files


def on_page_markdown(markdown: str, page: File, **_: object) -> str:
    up = "../" * page.url.count("/")
    return _SOURCE_LINK.sub(rf"]({up}source/\1.md)", markdown)
