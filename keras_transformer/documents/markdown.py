"""Markdown: the text of paragraphs, headings, table cells and HTML. All else stays as typed."""

import itertools
import re
from collections.abc import Iterator
from typing import Any

from keras_transformer.corpora.lines import read_text
from keras_transformer.documents import markdown_inline
from keras_transformer.documents.document import TextDocument
from keras_transformer.documents.html import add_html, has_text_attribute
from keras_transformer.documents.markdown_blocks import blocks
from keras_transformer.documents.segments import Parts
from keras_transformer.files import PathLike

_HIGHLIGHT = r"\{[{%]\W{0,3}(?:end)?highlight\b"
# Front matter, and the blocks of code of Jekyll and Hugo. The parser gets blank lines for them.
_NO_MARKDOWN = re.compile(
    r"(?sm)\A(---|\+\+\+)[ \t]*\n(?=#|[\w\"-]+ ?[:=]).*?\n(?:\1|\.\.\.)[ \t]*$"
    rf"|^[ \t]*{_HIGHLIGHT}(?:(?!{_HIGHLIGHT}).)*+{_HIGHLIGHT}[^\n]*"
)
# Lines of a paragraph that direct a site's generator: MkDocs, VitePress, MDX, Jekyll, MyST…
_DIRECTIVE = re.compile(
    r"\[![A-Za-z]+\]|\[TOC\]$|:::|<<< |-+8<-+|///|\+\+\+|@(?:\[|include\b)"
    r"|(?:\{[{%][^{}]*[%}]\}\s*)+$|\([\w.-]+\)=$"
    r"|import (?:.* from )?['\"]|export (?:const|default|function) "
)
_LEAD = re.compile(r"\[[ xX]\] +|: +|\*\[[^\[\]]+\]: +")  # of a task, a definition, an abbreviation
_UNDER_A_HEADER = re.compile(r"(?=.*\|)(?=.*-)[ |:-]+")
_STARTS_A_BLOCK = (
    r"(?m)^(\d{1,9}(?=[.)](?: |$))"
    r"|(?=(?:#+|[-+*])(?: |$)|>|[-=+:| ]+$|:[: ]|===|[!?/+]{3}|\[[^\]]*\]:))"
)


class Markdown(TextDocument):
    """CommonMark, with GitHub's tables, tasks, alerts, footnotes and formulas."""

    def __init__(self, path: PathLike, encoding: str, target_language: str | None) -> None:
        super().__init__(path, read_text(path, encoding))
        self._env: dict[str, Any] = {}
        body = _NO_MARKDOWN.sub(lambda found: "\n" * found[0].count("\n"), self.text)
        tokens = blocks(body, self._env, self)
        self._after_a_definition = {x.map[1] for x in tokens if x.type == "definition"}
        done = 0  # the end of the previous cell
        for before, token in itertools.pairwise(tokens[:1] + tokens):
            if token.type == "html_block":
                self._add_html(*token.map)
            elif token.type == "inline" and token.content and before.tag in ("td", "th"):
                typed = token.content.replace("|", "\\|")
                start = self.text.index(typed, max(done, self.starts[token.map[0]]))
                done = start + len(typed)
                self._add(token.map[0], (start, done), token.content, "cell")
            elif token.type == "inline" and token.content:
                self._add_lines(token.map[0], token.content.split("\n"), before.markup)

    def _add_lines(self, first: int, lines: list[str], markup: str) -> None:
        """A paragraph or a heading, whose `lines` lack the marks of the lists and quotes around."""
        numbered = enumerate((line.lstrip() for line in lines), start=first)
        leads = list(itertools.accumulate(bool(_LEAD.match(x.lstrip())) for x in lines))
        for (stays, _), group in itertools.groupby(
            numbered, lambda x: (bool(_DIRECTIVE.match(x[1])), leads[x[0] - first])
        ):
            if stays:
                continue
            numbers, texts = zip(*group, strict=True)
            start = self.starts[numbers[0]] + self.lines[numbers[0]].rindex(texts[0].rstrip())
            last = texts[-1].rstrip()
            stop = self.starts[numbers[-1]] + self.lines[numbers[-1]].rindex(last) + len(last)
            text = "\n".join(texts).rstrip()
            lead = len(found[0]) if (found := _LEAD.match(text)) else 0
            self._add(numbers[0], (start + lead, stop), text[lead:], markup[:1])

    def _add(self, line: int, span: tuple[int, int], text: str, kind: str) -> None:
        """`kind` is "cell", the sign that makes a heading, or blank for a paragraph."""
        marks = "" if kind == "cell" else self.text[self.starts[line] : span[0]]
        source, (first, *further) = self.text[slice(*span)], text.split("\n")
        parts = markdown_inline.parts_of(text, self._env)
        self.attribute_lines += [line + 1 for x in parts if has_text_attribute(x)]

        def spellings(translation: Parts) -> Iterator[str]:
            if any(map(_UNDER_A_HEADER.fullmatch, further)):
                return  # a table to other parsers, which one line of text would destroy
            for typed in markdown_inline.spellings(translation, parts):
                if kind == "cell":
                    yield typed.replace("|", "\\|")
                elif kind == "#":
                    yield re.sub(r"(?<!\S)#+$", r"\\\g<0>", typed)
                else:
                    typed = re.sub(_STARTS_A_BLOCK, r"\1\\", typed)
                    yield typed.replace("\n", "\n" + _indent(marks))

        def structure(typed: str) -> object:
            if typed == source and kind != "cell":  # its further lines may need an indent
                lines = [first, *(f"    {x}" for x in further)]
            else:
                lines = typed.split("\n" + _indent(marks))
            tokens = blocks(self._in_its_block(line, lines, marks, kind), {})
            inline = (re.sub(r"\n +", "\n", x.content) for x in tokens if x.type == "inline")
            return (
                [(token.type, token.tag) for token in tokens],
                any(_DIRECTIVE.match(x) or _LEAD.match(x) for x in lines),
                [markdown_inline.structure(content, self._env) for content in inline],
            )

        self.add_in_place(line + 1, span, parts, spellings, structure)

    def _in_its_block(self, line: int, lines: list[str], marks: str, kind: str) -> str:
        """A short page in which `lines` have the neighbours that could change their meaning."""
        if kind == "cell":
            return f"| {lines[0]} | |\n|-|-|"
        marks = re.sub(r"\s+", " ", marks).lstrip()
        next_line = "\n" + _indent(marks)
        before = f"[a]: b{next_line}" * (line in self._after_a_definition and kind != "#")
        underline = f"{next_line}{kind * 3}" * (kind in ("-", "="))
        return marks + before + next_line.join(lines) + underline

    def _add_html(self, first: int, stop: int) -> None:
        start = self.text.index("<", self.starts[first])
        quotes = self.text.count(">", self.starts[first], start)
        block = self.text[start : self.starts[stop] - 1]
        block = re.sub(rf"\n(?:[ \t]*>){{{quotes}}}", lambda x: x[0].replace(">", "\f"), block)
        add_html(self, start, block, in_markdown=True)


def _indent(marks: str) -> str:
    """What a further line needs to stay in the lists and quotes of one that starts with `marks`."""
    return re.sub(r"[^>\t]", " ", marks)
