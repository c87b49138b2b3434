"""Finds the root cause in an Azure error as people paste it.

Such text is seldom valid JSON: it is cut off, has lost its escapes, or lies inside a log. So it is scanned, not parsed.
"""

import html
import re
from collections.abc import Iterator
from dataclasses import dataclass
from functools import lru_cache
from typing import Literal

from nodetide.core.azure.errors import KNOWN_CODES, azure_reason
from nodetide.model.reasons import Kind, Reason

# These say only that something inside them failed.
_WRAPPERS = frozenset({
    "BadRequest", "Conflict", "DeploymentFailed", "Forbidden", "InvalidTemplateDeployment", "MultipleErrorsOccurred",
    "NotFound", "PreflightValidationCheckFailed", "ResourceDeploymentFailure", "ResourceOperationFailure",
    "Unauthorized", "ValidationForResourceFailed",
})  # fmt: skip

_CODE = r"[A-Z][A-Za-z0-9]{2,79}(?![A-Za-z0-9/])"
_QUOTES = r"""[\\"']{0,40}"""
_IS = rf"{_QUOTES}[ \t]{{0,40}}[:=>]\s{{0,40}}"
# A label may follow an escaped line break, whose letter then touches it.
_WORD_START = r"(?:(?<![A-Za-z/])|(?<=\\[nrt]))"
_TOKEN = re.compile(
    rf"""(?P<open>\{{) | (?P<close>\}}) | (?P<inner>Exception\ Details:|Inner\ [Ee]rrors?:)
    | (?P<line>\n) | (?P<chatter>\b(?:TRACE|DEBUG|INFO|WARN|WARNING)\b)
    | (?i:ProvisioningState/failed/)(?P<status>{_CODE})
    | {_WORD_START}(?:
        (?i:(?:error[ _]?)?code){_IS}{_QUOTES}(?P<labelled>{_CODE})
      | (?i:(?:error[ _]?)?message){_IS}(?P<message>)
      | (?P<bare>{_CODE})
    )""",
    re.VERBOSE,
)
_LOOKS_LIKE_A_CODE = re.compile(r"[A-Z]+[a-z0-9]+[A-Z]")
# `ERROR: (Code) message` from the SDKs, and `with error: Code: message` from Terraform.
_BEFORE_A_CODE = re.compile(r"(?i)((error|exception|details):?\s{1,9}\(|with error: )$")
_OPENING_QUOTE = re.compile(r"""(\\*)(""(?=\w)|["'])""")
_END_OF_PLAIN_TEXT = re.compile(r"\n\s*(\n|$|[A-Z][\w ]{0,20}:|At |[+-]|\W?\d{4}-\d\d)|</\w+>")
_NO_VALUE = re.compile(r"(null|None)\b\W*?[,}]")
_ESCAPE = re.compile(r"\\(u[0-9a-fA-F]{4}|.)")
_ESCAPED = {"n": "\n", "r": "", "t": "\t", '"': '"', "'": "'", "\\": "\\", "/": "/"}
_COLOURS = re.compile(r"\x1b\[[0-9;]*m")
_PLAIN_CHARACTERS = str.maketrans("\u201c\u201d\u201e\u2018\u2019\u00a0\uff1a\r", '"""\'\' :\n', "\u200b")
_LONGEST_MESSAGE = 100_000


@dataclass
class _Mention:
    code: str
    end: int
    depth: int
    # labelled: `"code": "X"`. announced: `(X) message`. word: only a word that we know as a code.
    form: Literal["labelled", "announced", "word"]
    is_in_chatter: bool
    inside: str | None
    message_at: int | None = None


@dataclass
class _Braces:
    """Within one pair of braces, the message may come before its code or after."""

    # The nearest code around them that is no wrapper.
    inside: str | None = None
    mention: _Mention | None = None
    message_at: int | None = None

    def opened(self) -> "_Braces":
        return _Braces(self.mention.code if self.mention and self.mention.code not in _WRAPPERS else self.inside)


def root_cause(pasted: str, status: int | None = None) -> Reason | None:
    text = _COLOURS.sub("", html.unescape(pasted)).replace("\r\n", "\n").translate(_PLAIN_CHARACTERS)
    mentions = [mention for mention in list(_mentions(text)) if _is_an_error(mention)]
    if not mentions:
        return None
    best = max(mentions, key=_rank)
    same = (mention for mention in mentions if mention.code == best.code and mention.message_at is not None)
    told = best if best.message_at is not None else next(same, best)
    return azure_reason(best.code, _message(text, told), status)


def _mentions(text: str) -> Iterator[_Mention]:
    nesting, headings, is_chatter = [_Braces()], 0, False
    for token in _TOKEN.finditer(text):
        here, kind = nesting[-1], token.lastgroup or ""
        if kind == "open":
            nesting.append(here.opened())
        elif kind == "close":
            del nesting[max(len(nesting) - 1, 1) :]
        elif kind == "inner":
            headings += 1
        elif kind in ("line", "chatter"):
            is_chatter = kind == "chatter" and len(nesting) == 1
        elif kind == "message" and here.mention and here.mention.message_at is None:
            here.mention.message_at = token.end()
        elif kind == "message":
            here.message_at = token.end() if len(nesting) > 1 else None
        elif form := _form_of(text, token):
            mention = _Mention(token[kind], token.end(), len(nesting) + headings, form, is_chatter, here.inside)
            if form != "word":
                here.mention, mention.message_at, here.message_at = mention, here.message_at, None
            yield mention


def _form_of(text: str, token: re.Match[str]) -> Literal["labelled", "announced", "word"] | None:
    if token["bare"] is None:
        return "labelled"
    before = text[max(token.start() - 24, 0) : token.start()]
    if _BEFORE_A_CODE.search(before):
        return "announced"
    is_denied = before.lower().endswith(" no ")
    return "word" if _is_known(token["bare"]) and not is_denied else None


def _is_known(code: str) -> bool:
    return code in KNOWN_CODES or code in _WRAPPERS


def _is_an_error(mention: _Mention) -> bool:
    is_known = _is_known(mention.code)
    if _LOOKS_LIKE_A_CODE.match(mention.code) and mention.code != "NoError":
        return is_known or mention.message_at is not None or mention.form == "announced"
    return is_known and mention.form != "word"


def _rank(mention: _Mention) -> tuple[bool, bool, bool, bool, int, bool]:
    """Of equals, the first wins. Beside a failure there are often hiccups, and resources that it left missing."""
    return (
        mention.code not in _WRAPPERS,
        not _is_a_mere_detail(mention),
        mention.form != "word",
        not mention.is_in_chatter,
        mention.depth,
        _kind_of(mention.code) not in ("transient", "throttled") and mention.code != "ResourceNotFound",
    )


def _is_a_mere_detail(mention: _Mention) -> bool:
    """Such as what a failed script printed, or the part of Azure that found no capacity."""
    if mention.inside not in KNOWN_CODES:
        return False
    outer = _kind_of(mention.inside)
    return outer in ("boot", "capacity", "quota") or (outer != "transient" and _kind_of(mention.code) == "unknown")


@lru_cache
def _kind_of(code: str) -> Kind:
    return azure_reason(code, "").kind


def _message(text: str, mention: _Mention) -> str:
    start = mention.end if mention.message_at is None else mention.message_at
    rest = text[start : start + _LONGEST_MESSAGE]
    if mention.message_at is None:
        return "" if mention.form == "labelled" else rest.partition("\n")[0].lstrip("\"'\\):.,; ").strip()
    opening = _OPENING_QUOTE.match(rest)
    if opening is None:
        return "" if _NO_VALUE.match(rest) else _END_OF_PLAIN_TEXT.split(rest, maxsplit=1)[0].strip()
    closing = rf"(?<!\\){re.escape(opening[0])}(?=(?:\s|\\{{1,40}}[rn]){{0,200}}(?:[,}}\]]|\w+=)|\s*\Z|\n)"
    message = re.split(closing, rest[opening.end() :], maxsplit=1)[0]
    # Each level of JSON inside JSON doubles the backslashes. A paste may have lost those before the quotes alone.
    lost_a_level = not opening[1] and "\\n" in text[mention.end : start]
    for _ in range(1 + len(opening[1]).bit_length() + lost_a_level):
        message = _ESCAPE.sub(_unescaped, message)
    return message.encode("utf-16", "surrogatepass").decode("utf-16", "replace").strip()


def _unescaped(escape: re.Match[str]) -> str:
    return chr(int(escape[1][1:], 16)) if len(escape[1]) > 1 else _ESCAPED.get(escape[1], escape[0])
