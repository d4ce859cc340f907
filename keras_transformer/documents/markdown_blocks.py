"""The blocks of a Markdown page: CommonMark's, GitHub's tables and footnotes, and MkDocs' notes."""

import functools
import re
from typing import Any

from markdown_it import MarkdownIt
from mdit_py_plugins.dollarmath import dollarmath_plugin
from mdit_py_plugins.footnote import footnote_plugin

from keras_transformer.documents.document import MAX_DEPTH, MAX_SEGMENT_CHARACTERS, Document

_NOTE = re.compile(r'(?:!!!|\?\?\?\+?) ?(?:[\w -]*+"|\w[\w -]*+$)|===[+!]* +"')
_MARKS = re.compile(rf"(?:(?:[-+*]|\d{{1,9}}[.)])[ \t]++){{{MAX_DEPTH + 1}}}(?![-* \t]*+$)")
_CONTAINERS = ("list_item", "blockquote", "footnote_reference", "note")


def blocks(text: str, env: dict[str, Any], document: Document | None = None) -> list[Any]:
    """The tokens of `text`, whose links are noted in `env`. A `document` enforces its limits."""
    parser, tokens, depth = _parser(), list[Any](), 0
    env["document"] = document
    parser.block.parse(text, parser, env, tokens)
    for token in tokens:
        depth += token.nesting * token.type.startswith(_CONTAINERS)
        if document and token.map:
            document.check_depth(token.map[0] + 1, depth)
            document.check_length(token.map[0] + 1, token.content * (token.type == "inline"))
    return tokens


@functools.cache
def _parser() -> MarkdownIt:
    # A list and its item are a level each. The parser drops what is deeper than it is told.
    parser = MarkdownIt("commonmark", {"maxNesting": 2 * MAX_DEPTH + 4, "inline_definitions": True})
    parser.enable("table").use(footnote_plugin).use(dollarmath_plugin)
    parser.validateLink = lambda url: True  # type: ignore[method-assign]  # nothing is rendered
    for rule in (_far_past_a_limit, _note):
        parser.block.ruler.before("hr", rule.__name__, rule, {"alt": ["paragraph"]})
    return parser


def _far_past_a_limit(state: Any, line: int, end: int, in_a_paragraph: bool) -> bool:
    """A rule that matches nothing. It refuses early what would take long to parse."""
    if document := state.env["document"]:
        if _MARKS.match(state.src, state.bMarks[line] + state.tShift[line], state.eMarks[line]):
            document.check_depth(line + 1, MAX_DEPTH + 1)
        if in_a_paragraph and line - state.line > MAX_SEGMENT_CHARACTERS // 2:
            lines = state.getLines(state.line, line, state.blkIndent, False)
            document.check_length(state.line + 1, lines)
    return False


def _note(state: Any, line: int, end: int, silent: bool) -> bool:
    """The rule for MkDocs' `!!! note` and `=== "Tab"`, under which an indent does not make code."""
    found = _NOTE.match(state.src, state.bMarks[line] + state.tShift[line], state.eMarks[line])
    if found and not silent:
        outer, inner = (state.blkIndent, state.lineMax), state.sCount[line] + 4
        after = (x for x in range(line + 1, end) if not state.isEmpty(x))
        stop = next((x for x in after if state.sCount[x] < inner), end)
        state.push("note_open", "", 1).map = [line, stop]
        state.blkIndent, state.lineMax = inner, stop
        state.md.block.tokenize(state, line + 1, stop)
        (state.blkIndent, state.lineMax), state.line = outer, stop
        state.push("note_close", "", -1)
    return bool(found)
