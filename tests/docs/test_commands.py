"""The manual's commands go through the real parser. None is run, so a placeholder may stand for any value."""

import re
import shlex
from itertools import takewhile

import pytest
from typer.main import get_command

from nodetide.cli.app import build_app
from tests.support.clusters import PROJECT
from tests.support.manual import PAGES, code_blocks, code_spans, name_of

NODETIDE = get_command(build_app())


def split_off_command(words):
    command, path = NODETIDE, []
    while words and words[0] in getattr(command, "commands", {}):
        command, path, words = command.commands[words[0]], [*path, words[0]], words[1:]
    return command, path, words


def complaint_about(words, is_whole):
    """A sentence may name a command or an option without its arguments. An example must be whole."""
    command, _, words = split_off_command(words)
    if hasattr(command, "commands") and (is_whole or words) and not "".join(words).startswith("--"):
        return "no such command"
    context = command.context_class(command, **command.context_settings)
    takes_a_value = {name for param in command.params if not getattr(param, "is_flag", True) for name in param.opts}
    if not is_whole and words and words[-1] in takes_a_value:
        words = [*words, "VALUE"]
    try:
        given, extra, _ = command.make_parser(context).parse_args(list(words))
    except Exception as error:
        return str(error)
    if extra:
        return f"too many arguments: {extra}"
    missing = [param.name for param in command.params if param.required and not given.get(param.name)]
    return f"missing: {missing}" if is_whole and missing and "--help" not in words else None


def calls_in(shell):
    """The arguments of each `nodetide` on a line, be it in a pipe, behind sudo or ssh, or in `$(...)`."""
    for start in re.finditer(r"(?:^|[|&;(] ?|sudo |until |ssh \S+ )nodetide ", shell):
        lexer = shlex.shlex(shell[start.end() :], posix=True, punctuation_chars=True)
        lexer.whitespace_split = True
        yield list(takewhile(lambda word: word[:1] not in tuple("|&;)>"), lexer))


def examples_in(text):
    typed = [line for block in code_blocks(text, "sh") for line in block.replace("\\\n", "").splitlines()]
    typed += [line[2:] for block in code_blocks(text, "console") for line in block.splitlines() if line[:2] == "$ "]
    # The shell would expand these before nodetide sees them.
    typed = [re.sub(r"\$\((?!nodetide).*?\)| 2>&1", "", line) for line in typed]
    return [words for line in typed for words in calls_in(line)]


def mentions_in(text):
    """Sentences and tables often leave the word `nodetide` out, and put what is optional in brackets."""
    for span in code_spans(text):
        span = re.sub(r"\$\(.*?\)|\[\.\.\.\]|(?<= )\[(?=[-A-Z])|(?<=[A-Za-z.])\](?= |$)", "", span)
        yield from calls_in(f"nodetide {span}" if span.partition(" ")[0] in NODETIDE.commands else span)


def complaints_about(text):
    calls = [(words, True) for words in examples_in(text)] + [(words, False) for words in mentions_in(text)]
    return {" ".join(words): found for words, is_whole in calls if (found := complaint_about(words, is_whole))}


@pytest.mark.parametrize("page", PAGES, ids=name_of)
def test_every_command_in_the_manual_parses(page):
    assert complaints_about(page.read_text()) == {}


def test_each_kind_of_wrong_command_is_found():
    text = (
        "Run `nodetide why`, `deploy --set`, `nodetide cluster aply`, or `down lab [--wait] [--hard]`.\n"
        '```sh\neval "$(nodetide local env --bash)"\nnodetide status | nodetide keep lab lab-cpu-1  # --for 2h\n```\n'
        "```console\n$ sudo nodetide validate a b\nnodetide prints this\n```\n"
    )
    assert set(complaints_about(text)) == {
        "cluster aply",
        "down lab --wait --hard",
        "local env --bash",
        "keep lab lab-cpu-1",
        "validate a b",
    }


def test_the_reference_has_every_command():
    def commands_under(command, path):
        if not hasattr(command, "commands"):
            yield path
        for name, inner in getattr(command, "commands", {}).items():
            if not inner.hidden:
                yield from commands_under(inner, [*path, name])

    text = "\n".join((PROJECT / f"docs/reference/{page}.md").read_text() for page in ("commands", "local-stack"))
    listed = [split_off_command(words)[1] for words in mentions_in(text)]
    assert [path for path in commands_under(NODETIDE, []) if path not in listed] == []
