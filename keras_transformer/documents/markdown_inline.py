"""The text of a Markdown paragraph as parts, and a translation of it as Markdown again."""

import functools
import html
import re
from collections.abc import Callable, Iterator
from typing import Any

from markdown_it import MarkdownIt, rules_inline
from mdit_py_plugins.dollarmath import dollarmath_plugin
from mdit_py_plugins.footnote import footnote_plugin

from keras_transformer.documents import segments
from keras_transformer.documents.segments import Code, Parts
from keras_transformer.text import patterns
from keras_transformer.text.strings import compiled

# What looks like text to the parser, but would be spoiled by a backslash.
_VERBATIM = (
    rf"{patterns.EMAIL}|{patterns.URL}|\[\[[^\[\]]+\]\]|\[\^[^\]\s]+\]|\B:[a-z][a-z0-9_+-]*:\B"
    r"|\{\{[^{}]*\}\}|\{[%:#.][^{}]*\}|\$\{[^{}]*\}"
)
_SPECIAL = r"[\\`*\[\]<~$]|(?<![^\W_])_|_(?![^\W_])|&(?=#?\w+;)|!$"
_AS_HTML = {"*": "em", "_": "em", "**": "strong", "__": "strong", "~~": "del"}


@functools.cache
def parser() -> MarkdownIt:
    """CommonMark with GitHub's additions, whose inline tokens remember how they were typed."""
    markdown = MarkdownIt("commonmark", {"maxNesting": 100}).enable(["table", "strikethrough"])
    markdown.use(footnote_plugin).use(dollarmath_plugin, allow_space=False, allow_digits=False)
    markdown.inline.ruler.disable(["footnote_inline", "footnote_ref"])
    markdown.validateLink = lambda url: True  # type: ignore[method-assign]  # nothing is rendered
    for name in ("backticks", "autolink", "link", "image"):
        rule = getattr(rules_inline, name.removesuffix("s"))
        markdown.inline.ruler.at(name, _remembering(rule))
    return markdown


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


def _tokens(text: str, env: dict[str, Any]) -> list[Any]:
    return parser().inline.parse(text, parser(), env, [])


def parts_of(text: str, env: dict[str, Any]) -> Iterator[str | Code]:
    """The words and the markup of `text`. `env` has the document's link definitions."""
    tokens = iter(_tokens(text, env))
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
            if found := re.match(r"<(code|kbd|samp|var|tt)\b", token.content):
                yield Code("word", token.content + _typed_until(tokens, f"</{found[1]}>"))
            else:
                yield segments.tag_code(token.content)
        elif token.markup == "autolink":
            yield Code("word", [next(tokens), next(tokens)][1].meta["typed"])
        elif token.type == "link_open":
            yield Code("open", "[")
        elif token.type in ("link_close", "image"):
            label, end = token.meta["label"], token.meta["end"]
            if token.type == "image":
                yield from (Code("open", "!["), *parts_of(label, env))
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
        yield Code("mark" if match.group().startswith(("[^", "{%")) else "word", match.group())
        done = match.end()
    yield text[done:]


def _typed_until(tokens: Iterator[Any], closing: str) -> str:
    """The source of the tokens up to a closing tag."""
    typed = ""
    for token in tokens:
        if token.type in ("text", "html_inline"):
            typed += token.content
        elif token.type == "link_open":
            typed += "<" if token.markup == "autolink" else "["
        elif token.type == "link_close":
            typed += token.meta.get("end", ">")
        else:
            typed += (
                token.meta.get("typed") or token.markup + token.content * (not token.info) or " "
            )
        if token.content == closing:
            break
    return typed


def written(parts: Parts, source: str, env: dict[str, Any]) -> str:
    """The plainest Markdown that shows `parts` with the same markup as `source`."""
    starred, tagged = _respelled(parts, _with_stars), _respelled(parts, _with_tags)

    def markup(text: str) -> list[str]:
        ignored = ("text", "text_special", "softbreak")
        return sorted(token.type for token in _tokens(text, env) if token.type not in ignored)

    def escaped(parts: Parts) -> str:
        return segments.joined(parts, lambda text: re.sub(_SPECIAL, r"\\\g<0>", text))

    plain = segments.joined(parts)
    words = "".join(part for part in parts if isinstance(part, str))
    is_safe = "\\" not in words and html.unescape(words) == words
    wanted = markup(source)
    forms = [plain] * is_safe + [escaped(parts), escaped(starred)]
    return next((form for form in forms if markup(form) == wanted), escaped(tagged))


def _is_emphasis(part: str | Code) -> bool:
    return isinstance(part, Code) and part.original in _AS_HTML


def _respelled(parts: Parts, spelling: Callable[[Code], str]) -> Parts:
    return [
        Code(x.kind, spelling(x)) if isinstance(x, Code) and _is_emphasis(x) else x for x in parts
    ]


def _with_stars(code: Code) -> str:
    return code.original.replace("_", "*")  # which, unlike `_`, works inside a word


def _with_tags(code: Code) -> str:
    return f"<{'/' * (code.kind == 'close')}{_AS_HTML[code.original]}>"
