"""Markdown: the text of paragraphs, headings, table cells and HTML. All else stays as typed."""

import html
import itertools
import re
from typing import Any

from keras_transformer.corpora.lines import decode_whole, read_whole
from keras_transformer.documents import markdown_inline, segments
from keras_transformer.documents.segments import Code, Parts, Segment, TextDocument
from keras_transformer.files import PathLike

_FRONT_MATTER = re.compile(
    r"(?s)(---|\+\+\+)[ \t]*\n(?=#|[\w\"-]+ ?[:=]).*?\n(?:\1|\.\.\.)[ \t]*(?=\n|$)"
)
# Lines of a paragraph that direct a site's generator.
_DIRECTIVE = re.compile(r"\[![A-Za-z]+\]|\[TOC\]$|:::|!!! |\?\?\?|\{[{%].*[%}]\}$|import .* from ")
_TASK = re.compile(r"\[[ xX]\] +|: +")  # or the mark of a definition
_STARTS_A_BLOCK = r"(?m)^(\d{1,9}(?=[.)](?: |$))|(?=(?:#+|[-+*])(?: |$)|>|[-=]+$|~~~|\[[^\]]*\]:))"
_HTML_TAG = r"""<(?:[^<>"']|"[^"]*"|'[^']*')*>"""
_HTML_FRAME = re.compile(
    r"(?is)<!--.*?(?:-->|$)|<\?.*?\?>|<(pre|script|style|textarea|svg|math)\b.*?(?:</\1>|$)"
    rf"|(?!</?(?:[abisu]|em|strong|span|su[bp]|small|mark|code|kbd)\b)(?=<[/!a-z]){_HTML_TAG}"
)


class Markdown(TextDocument):
    """CommonMark, with GitHub's tables, tasks, alerts, footnotes and formulas."""

    def __init__(self, path: PathLike, encoding: str, target_language: str | None) -> None:
        super().__init__(decode_whole(path, read_whole(path), encoding))
        self._lines = self.text.split("\n")
        self._starts = [0, *itertools.accumulate(len(line) + 1 for line in self._lines)]
        self._env: dict[str, Any] = {}
        front = found[0] if (found := _FRONT_MATTER.match(self.text)) else ""
        body = "\n" * front.count("\n") + self.text[len(front) :]
        parser = markdown_inline.parser()
        tokens: list[Any] = []
        parser.block.parse(body, parser, self._env, tokens)
        done = 0  # the end of the previous cell
        for before, token in itertools.pairwise(tokens[:1] + tokens):
            if token.type == "html_block":
                self._add_html(*token.map)
            elif token.type == "inline" and token.content and before.tag in ("td", "th"):
                typed = token.content.replace("|", "\\|")
                start = self.text.index(typed, max(done, self._starts[token.map[0]]))
                done = start + len(typed)
                self._add(token.map[0], start, done, token.content, "cell")
            elif token.type == "inline" and token.content:
                self._add_lines(token.map[0], token.content.split("\n"), before.markup)

    def _add_lines(self, first: int, lines: list[str], markup: str) -> None:
        """A paragraph or a heading, whose `lines` lack the marks of the lists and quotes around."""
        numbered = enumerate((line.lstrip() for line in lines), start=first)
        definitions = list(itertools.accumulate(x.lstrip().startswith(": ") for x in lines))
        for (stays, _), group in itertools.groupby(
            numbered, lambda x: (bool(_DIRECTIVE.match(x[1])), definitions[x[0] - first])
        ):
            if stays:
                continue
            numbers, texts = zip(*group, strict=True)
            start = self._starts[numbers[0]] + self._lines[numbers[0]].rindex(texts[0].rstrip())
            last = texts[-1].rstrip()
            stop = self._starts[numbers[-1]] + self._lines[numbers[-1]].rindex(last) + len(last)
            text = "\n".join(texts).rstrip()
            task = len(found[0]) if (found := _TASK.match(text)) else 0
            kind = "heading" if markup.startswith("#") else "paragraph"
            self._add(numbers[0], start + task, stop, text[task:], kind)

    def _add(self, line: int, start: int, stop: int, text: str, kind: str) -> None:
        parts: Parts = []
        found = markdown_inline.parts_of(text, self._env)
        for is_text, group in itertools.groupby(found, lambda part: isinstance(part, str)):
            run = list(group)
            parts += [segments.unwrapped(segments.joined(run))] if is_text else run

        def put(translation: Parts) -> None:
            if segments.is_unchanged(parts, translation):
                return
            typed = markdown_inline.written(translation, text, self._env)
            if kind == "cell":
                typed = typed.replace("|", "\\|")
            elif kind == "heading":
                typed = re.sub(r"(?<!\S)#+$", r"\\\g<0>", typed)
            else:
                typed = re.sub(_STARTS_A_BLOCK, r"\1\\", typed)
            indent = re.sub(r"[^>\t]", " ", self.text[self._starts[line] : start])
            self.replace(start, stop, typed.replace("\n", "\n" + indent))

        self.segments.append(Segment(line + 1, parts, put))

    def _add_html(self, first: int, stop: int) -> None:
        """The text between the tags of a block, unless the marks of a quote are among it."""
        start, end = self._starts[first], self._starts[stop] - 1
        start = self.text.index("<", start)
        if ">" in self.text[self._starts[first] : start]:
            return
        frames = [x.span() for x in _HTML_FRAME.finditer(self.text, start, end)]
        for (_, left), (right, _) in itertools.pairwise([(0, start), *frames, (end, 0)]):
            if typed := self.text[left:right].strip():
                self._add_html_text(first, self.text.index(typed, left), typed)

    def _add_html_text(self, line: int, start: int, typed: str) -> None:
        def code(match: re.Match[str]) -> str | Code:
            if match[0].startswith("&") and html.unescape(match[0]).isalpha():
                return html.unescape(match[0])
            is_word = match[1] or not match[0].startswith("<")
            return Code("word", match[0]) if is_word else segments.tag_code(match[0])

        pattern = rf"<(code|kbd)\b.*?</\1>|{_HTML_TAG}|&#?\w+;|\w+://[^\s<]+"
        parts = segments.cut_out(segments.unwrapped(typed), pattern, code)

        def put(translation: Parts) -> None:
            if not segments.is_unchanged(parts, translation):
                text = segments.joined(translation, lambda x: html.escape(x, quote=False))
                self.replace(start, start + len(typed), text)

        self.segments.append(Segment(line + 1, parts, put))
