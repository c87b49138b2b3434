import re
from functools import cache
from itertools import pairwise
from urllib.parse import urlsplit

import pytest

from tests.support.clusters import PROJECT
from tests.support.manual import PAGES, code_spans, name_of, tokens_of

PACKAGE = PROJECT / "shared/nodetide"


@cache
def anchors_of(page):
    """As GitHub makes them from the headings."""
    headings = [text.content for tag, text in pairwise(tokens_of(page.read_text())) if tag.type == "heading_open"]
    return {re.sub(r"[^\w\- ]", "", heading.lower()).replace(" ", "-") for heading in headings}


def links_of(page):
    for token in tokens_of(page.read_text()):
        link = urlsplit(token.attrs.get("href") or token.attrs.get("src") or "")
        if not link.scheme and (link.path or link.fragment):
            yield (page.parent / link.path).resolve() if link.path else page, link.fragment


def broken_links(page):
    return [
        (target, anchor)
        for target, anchor in links_of(page)
        if not target.exists() or (anchor and anchor not in anchors_of(target))
    ]


@pytest.mark.parametrize("page", PAGES, ids=name_of)
def test_every_link_leads_to_a_file_and_a_heading(page):
    assert broken_links(page) == []


def test_a_missing_file_and_a_missing_heading_are_both_found(tmp_path):
    page = tmp_path / "page.md"
    page.write_text(
        "# A node's `state`\n\n| [a](#a-nodes-state) | [b](#state) |\n|-|-|\n| [c](page.md) | ![d](d.png) |"
    )
    assert broken_links(page) == [(page, "state"), (tmp_path / "d.png", "")]


def test_the_manuals_index_lists_every_page():
    index = PROJECT / "docs/README.md"
    listed = {target for target, _ in links_of(index)}
    assert [name_of(page) for page in PAGES if index.parent in page.parent.parents and page not in listed] == []


@pytest.mark.parametrize("page", PAGES, ids=name_of)
def test_every_source_file_that_a_page_names_exists(page):
    folders = "|".join(["tests", "infra", "slurm", *(folder.name for folder in PACKAGE.iterdir() if folder.is_dir())])
    paths = [span for span in code_spans(page.read_text()) if re.fullmatch(rf"({folders})/[\w/.]+", span)]
    roots = [PROJECT, PACKAGE, PROJECT / "tests/end_to_end"]
    assert [path for path in paths if not any((root / path).exists() for root in roots)] == []
