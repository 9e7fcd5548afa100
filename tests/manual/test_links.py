"""The manual's links lead somewhere, and the README leads to every page."""

import re

import pytest

from paths import ROOT

markdown_it = pytest.importorskip("markdown_it")

README, PAGES = ROOT / "README.md", sorted(ROOT.glob("docs/**/*.md"))


def tokens_of(page):
    return markdown_it.MarkdownIt().enable("table").parse(page.read_text("utf-8"))


def anchors_of(page):
    """As GitHub makes them from the headings."""
    tokens = tokens_of(page)
    headings = [
        tokens[at + 1].content for at, token in enumerate(tokens) if token.type == "heading_open"
    ]
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


def links_of(page):
    """The file and the anchor of each relative link and image."""
    inline = (token for block in tokens_of(page) for token in block.children or [])
    for target in filter(None, (token.attrGet("href") or token.attrGet("src") for token in inline)):
        if ":" not in target:
            path, _, anchor = target.partition("#")
            yield (page.parent / path).resolve() if path else page, anchor


@pytest.mark.parametrize(
    "page", [README, ROOT / "CHANGELOG.md", *PAGES], ids=lambda page: page.name
)
def test_each_relative_link_has_its_file_and_heading(page):
    assert not [
        f"{file.relative_to(ROOT)}#{anchor}"
        for file, anchor in links_of(page)
        if not file.exists() or (anchor and anchor not in anchors_of(file))
    ]


def test_the_readme_links_to_every_page():
    assert not set(PAGES) - {file for file, _ in links_of(README)}


def test_the_source_files_that_the_architecture_names_exist():
    text = (ROOT / "docs/architecture.md").read_text("utf-8")
    paths = re.findall(r"`((?:crates|python|tests)/[\w./]+)`", text)
    assert paths and not [path for path in paths if not (ROOT / path).exists()]
