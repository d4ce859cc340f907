"""Telling the names of columns from a row of data."""

import re

from keras_transformer.corpora.languages import is_code
from keras_transformer.errors import InputError
from keras_transformer.files import PathLike

_SIDES = [("source", "target"), ("src", "tgt"), ("src", "trg"), ("input", "output")]
# These are seldom a row of data, while most words of three letters are some code of ISO 639.
_COMMON_CODES = frozenset(
    """
    af am ar az be bg bn bs ca cs cy da de el en eo es et eu fa fi fr ga gl gu ha he hi hr
    hu hy id is it ja ka kk km kn ko la lt lv mk ml mn mr ms mt my nb ne nl nn no pa pl pt
    ro ru si sk sl sq sr sv sw ta te th tl tr uk ur uz vi yo zh zu ara ces cmn deu eng fra
    fre ger hin ita jpn kor nld pol por rus spa tur ukr zho
    """.split()
)
_COLUMN_WORDS = frozenset(
    """
    language phrase segment translated source target src tgt trg input output text
    sentence sentences translation original reference english german french spanish
    italian portuguese dutch russian czech polish turkish arabic hindi chinese japanese
    korean deutsch englisch français anglais español inglés 中文 英文
    """.split()
)


def named_sides(names: list[str]) -> list[str] | None:
    """The two of `names` that say that they are the source and the target, if any do."""
    folded = {name.strip().casefold(): name for name in names}
    sides = (side for side in _SIDES if folded.keys() >= set(side))
    return next(([folded[source], folded[target]] for source, target in sides), None)


def find_column(path: PathLike, name: str, names: list[str]) -> int:
    """The index of the column that `name` gives by its name or its position from 1."""
    folded = [other.strip().casefold() for other in names]
    if name.isdecimal() and 1 <= int(name) <= len(names):
        return int(name) - 1
    if folded.count(name.strip().casefold()) != 1:
        shown = ", ".join(repr(other[:30]) for other in names[:12])
        raise InputError(
            f"{path} does not have one column {name}: its first row is {shown}. "
            "--columns takes names from the header, or positions from 1."
        )
    return folded.index(name.strip().casefold())


def is_known_name(cell: str) -> bool:
    """Whether `cell` reads like `en`, `de_DE`, `text_en`, `Source text` or `English (US)`."""
    cell = cell.strip().casefold()
    words = [word.rstrip("12") for word in re.split(r"[\s_()/-]+", cell.strip(")"))]
    if re.fullmatch(r"[a-z]{2,3}([_-][a-z]{2,4})?", cell) and words[0] in _COMMON_CODES:
        return True
    known = [word in _COLUMN_WORDS or word in _COMMON_CODES for word in words]
    enough = all(known) or (len(words) == 2 and cell.endswith(")"))
    return enough and not _COLUMN_WORDS.isdisjoint(words)


def has_known_names(row: list[str]) -> bool:
    """Whether `row` reads like a header: two of its cells name a language or a side."""
    return len(set(filter(is_known_name, row))) >= 2


def may_be_language(cell: str) -> bool:
    """Whether `cell` is a known name, or any language code as in `yor`, `nso_Latn`, `text_yor`."""
    words = [x for x in re.split(r"[\s_()-]+", cell.casefold()) if x and x not in _COLUMN_WORDS]
    code = "-".join(words)
    is_short = re.fullmatch(r"[a-z]{2,3}(-[a-z]{4})?(-[a-z]{2}|-\d{3})?", code)
    return is_known_name(cell) or bool(is_short and " " not in cell.strip() and is_code(code))


def names_languages(row: list[str], above_sentences: bool) -> bool:
    """Whether `row` is a header with a rarer code, as `en`, `yor` is and `Yes`, `Ja` is not."""
    names = {cell.strip() for cell in row if may_be_language(cell)}
    if len(names) < 2:
        return False
    if any(re.match(r"(?i)(eng?|english|source|src)($|[_-])", name) for name in names):
        return True
    return above_sentences and not any(name[:2].istitle() for name in names)
