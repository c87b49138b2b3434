"""The manual's pages, as a Markdown parser sees them."""

from markdown_it import MarkdownIt

from tests.support.clusters import PROJECT

PAGES = sorted([*PROJECT.glob("*.md"), *PROJECT.glob("docs/**/*.md")])


def name_of(page):
    return str(page.relative_to(PROJECT))


def tokens_of(text):
    for token in MarkdownIt("commonmark").enable("table").parse(text):
        yield token
        yield from token.children or []


def code_spans(text):
    return [token.content for token in tokens_of(text) if token.type == "code_inline"]


def code_blocks(text, language):
    return [token.content for token in tokens_of(text) if token.type == "fence" and token.info == language]
