"""The text of a Markdown paragraph as parts, and a translation of it as Markdown again."""

import collections
import functools
import re
from collections.abc import Callable, Iterator
from typing import Any

from markdown_it import MarkdownIt, rules_inline
from mdit_py_plugins.dollarmath import dollarmath_plugin

from keras_transformer.documents import segments
from keras_transformer.documents.html import left_alone_until
from keras_transformer.documents.segments import Code, Parts
from keras_transformer.text import patterns
from keras_transformer.text.strings import compiled

# What looks like text to the parser, but would be spoiled by a backslash.
_VERBATIM = (
    rf"{patterns.EMAIL}|{patterns.URL}|\[\[[^\[\]]+\]\]|\[\^[^\]\s]+\]|\B:[a-z][a-z0-9_+-]*:\B"
    r"|\{\{[^{}]*\}\}|\{[%:#.][^{}]*\}|\$\{[^{}]*\}"
)
_TEMPLATE_TAG = re.compile(r"\{\{[^{}`]*\}\}|\{%[^{}`]*%\}")
_SPECIAL = r"[\\`*\[\]<~$]|(?<![^\W_])_|_(?![^\W_])|&(?=#?\w+;)|!$|\{(?=[{%:#.])"
# MathJax's \(x^2\) and \[x^2\], but not brackets that are merely escaped.
_FORMULA = re.compile(r"\\[(\[](?=[^\\]*[=^_]|[^\\]*\\[a-z])(?:[^\\]|\\[^()\[\]])*+\\[)\]]")
_AS_HTML = {"*": "em", "_": "em", "**": "strong", "__": "strong", "~~": "del"}


@functools.cache
def _parser() -> MarkdownIt:
    """CommonMark with GitHub's additions, whose inline tokens remember how they were typed."""
    markdown = MarkdownIt("commonmark").enable("strikethrough")
    markdown.use(dollarmath_plugin, allow_space=False, allow_digits=False)
    markdown.inline.ruler.before("escape", "left_alone", _left_alone)
    markdown.validateLink = lambda url: True  # type: ignore[method-assign]  # nothing is rendered
    for name in ("backticks", "autolink", "link", "image"):
        rule = getattr(rules_inline, name.removesuffix("s"))
        markdown.inline.ruler.at(name, _remembering(rule))
    return markdown


def _left_alone(state: Any, silent: bool) -> bool:
    """The rule that makes one token of an element such as `<code>…</code>`, or of a formula."""
    formula = _FORMULA.match(state.src, state.pos, state.posMax)
    end = formula.end() if formula else left_alone_until(state.src, state.pos, state.posMax)
    if end and not silent:
        state.push("left_alone", "", 0).meta["typed"] = state.src[state.pos : end]
    state.pos = end or state.pos
    return bool(end)


def _remembering(rule: Callable[[Any, bool], bool]) -> Callable[[Any, bool], bool]:
    def remembering(state: Any, silent: bool) -> bool:
        start, count = state.pos, len(state.tokens)
        matched = rule(state, silent)
        if matched and not silent and len(state.tokens) > count:
            meta = state.tokens[-1].meta
            meta["typed"] = state.src[start : state.pos]
            if meta["typed"].startswith(("[", "![")):
                label = state.src.index("[", start)
                end = state.md.helpers.parseLinkLabel(state, label)
                meta["label"], meta["end"] = state.src[label + 1 : end], state.src[end : state.pos]
        return matched

    return remembering


def parts_of(text: str, env: dict[str, Any]) -> Parts:
    """The words and the markup of `text`. `env` has the document's link definitions."""
    tags: dict[str, str] = {}

    def masked(tag: re.Match[str]) -> str:  # a site's generator fills it before Markdown is read
        mask = f"{tag[0][:2]}{len(tags)}{tag[0][-2:]}"
        tags[mask] = tag[0]
        return mask

    def unmasked(text: str) -> str:
        return _TEMPLATE_TAG.sub(lambda mask: tags.get(mask[0], mask[0]), text)

    return [
        unmasked(segments.unwrapped(x))
        if isinstance(x, str)
        else Code(x.kind, unmasked(x.original))
        for x in segments.merged(_parts(_TEMPLATE_TAG.sub(masked, text), env))
    ]


def _parts(text: str, env: dict[str, Any]) -> Iterator[str | Code]:
    tokens = iter(_parser().inline.parse(text, _parser(), env, []))
    for token in tokens:
        if token.type == "text":
            yield from _words(token.content)
        elif token.type == "text_special":  # \* or &eacute;
            is_text = token.info == "escape" or token.content.isalpha() or token.content in "&<>'\""
            yield token.content if is_text else Code("word", token.markup)
        elif token.type == "softbreak":
            yield "\n"
        elif token.type == "hardbreak":
            yield Code("cut", "\\\n" if "\\\n" in text else "  \n")
        elif token.type == "html_inline":
            yield segments.tag_code(token.content)
        elif token.markup == "autolink":
            yield Code("word", [next(tokens), next(tokens)][1].meta["typed"])
        elif token.type == "link_open":
            yield Code("open", "[")
        elif token.type in ("link_close", "image"):
            label, end = token.meta["label"], token.meta["end"]
            if token.type == "image":
                yield from (Code("open", "!["), *_parts(label, env))
            # Where the text is also the name of the link's definition, the name must stay.
            yield Code("close", f"][{label}]" if end in ("]", "][]") else end)
        elif token.nesting:
            yield Code("open" if token.nesting > 0 else "close", token.markup)
        else:
            yield Code("word", token.meta.get("typed") or f"${token.content}$")


def _words(text: str) -> Iterator[str | Code]:
    done = 0
    for match in compiled(_VERBATIM).finditer(text):
        yield text[done : match.start()]
        is_mark = match.group().startswith(("[^", "{%", "{:", "{#", "{."))
        yield Code("mark" if is_mark else "word", match.group())
        done = match.end()
    yield text[done:]


def structure(text: str, env: dict[str, Any]) -> object:
    """The markup of `text`, however its emphasis is spelled, and which links are inside which."""
    parts = _respelled(parts_of(text, env), _with_tags)
    codes = (part.original for part in parts if isinstance(part, Code))
    depths = [0]
    for code in codes:
        is_autolink = bool(re.fullmatch(r"<\S*[:@]\S*>", code))
        depths.append(depths[-1] + (code in ("[", "![")) - code.startswith("]"))
        depths[0] += is_autolink and depths[-1] > 0
    return segments.outline(parts), depths[0]


def spellings(parts: Parts, source: Parts) -> Iterator[str]:
    """Ways to write `parts` that are less and less plain, and more and more certain.

    A sign that the source's words lack is always escaped, as parsers differ on stray ones.
    """
    words = (" ".join(x for x in side if isinstance(x, str)) for side in (parts, source))
    own, given = (collections.Counter(re.findall(_SPECIAL, text)) for text in words)
    if own <= given and not own["\\"] + own["&"]:
        yield segments.joined(parts)
    for respelled in (parts, _respelled(parts, _with_stars), _respelled(parts, _with_tags)):
        yield segments.joined(respelled, lambda text: re.sub(_SPECIAL, r"\\\g<0>", text))


def _respelled(parts: Parts, spelling: Callable[[Code], str]) -> Parts:
    return [
        Code(x.kind, spelling(x)) if isinstance(x, Code) and x.original in _AS_HTML else x
        for x in parts
    ]


def _with_stars(code: Code) -> str:
    return code.original.replace("_", "*")  # which, unlike `_`, works inside a word


def _with_tags(code: Code) -> str:
    return f"<{'/' * (code.kind == 'close')}{_AS_HTML[code.original]}>"
