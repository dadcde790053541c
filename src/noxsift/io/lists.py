"""Parses cells that contain several names."""

import re

import polars as pl

from noxsift.core.errors import InputError
from noxsift.io.grid import MISSING_VALUES
from noxsift.io.normalize import normalize_names
from noxsift.io.values import parse_text, translate_read_errors

_QUOTED_LITERAL = r"""(?s)^(\[|\{|c?\(|list\()\s*(["'].*)?[\])}]$|^character\(0\)$"""
_BRACKETED_LITERAL = r"(?s)^(\[.*\]|\{.*\})$"
_LITERAL_ITEM = r""""(?:[^"\\]|\\.)*"|'(?:[^'\\]|\\.)*'|[^,\s"'][^,]*"""
_ESCAPE_SEQUENCE = re.compile(
    r"\\(U000[\da-f]{5}|U0010[\da-f]{4}|u[\da-fA-F]{4}|x[\da-fA-F]{2}|.)", re.DOTALL
)
_CONTROL_CHARACTERS = dict(zip("nrtbf", "\n\r\t\b\f", strict=True))
_SEPARATORS, _COMMAS = ";|\n；｜、", ",，"
# What follows the comma within MedDRA terms and drug names, and is never a name itself.
_QUALIFIER = (
    r"auditory|gustatory|olfactory|synaesthetic|tactile|visual|mixed|obstructive|haemorrhagic"
    r"|(?:ante|post)partum|\w+ type|with(?:out)? [\w ]+|follicular grade I|III?(?: [\w ]+)?"
    r"|human|conjugated|recombinant|unspecified|plain|combinations[\w .]*|[\d.]+ ?(?:mc?g|g|ml|%)"
)
_PROTECTED_COMMA = "\x01"
_QUALIFIER_COMMA = rf"(?i),(\s*(?:{_QUALIFIER})\s*(?:[{_SEPARATORS}{_COMMAS}{_PROTECTED_COMMA}]|$))"
_NO_SEPARATOR = "\x00"
_MIN_LIST_PROPORTION = 0.01


def parse_lists(
    cells: pl.Series, source_name: str, *, separator: str | None = None, expect_single: bool = False
) -> pl.Series:
    """Split each cell into its names.

    Without a `separator`, list literals of JSON, Python and R are parsed as such; otherwise
    semicolons, vertical bars and line breaks separate names. Commas also occur within names
    ("Insulin, human"), so they separate only if the column shows that they do.

    Set `expect_single` for a table with one row or column per name. Commas then never separate,
    and the other separators do only if over 1% of the cells have one.
    """
    if cells.dtype.is_nested():
        with translate_read_errors(source_name):
            return cells.cast(pl.List(pl.String))
    text = cells if cells.dtype == pl.String else parse_text(cells)
    if separator == ",":
        return _split_at_commas(text, keep_numbers=False)
    if separator is not None:
        return text.str.split(separator or _NO_SEPARATOR)
    if not (expect_single or text.str.contains(rf"[{_SEPARATORS[1:]}{_COMMAS}(\[{{]").any()):
        return text.str.split(";")
    if (is_literal := _find_literals(text := parse_text(text))).any():
        # R writes a list of one name as the bare name.
        return _parse_literals(text).zip_with(is_literal, text.str.split(_NO_SEPARATOR))
    list_count = text.str.contains(f"[{_SEPARATORS}]").sum()
    if list_count <= (_MIN_LIST_PROPORTION * text.count() if expect_single else 0):
        lists = text.str.split(_NO_SEPARATOR)
    elif text.str.contains(rf"[{_SEPARATORS[1:]}]|[(\[][^()]*;").any():
        lists = _split_outside_parentheses(text, _SEPARATORS)
    else:
        lists = text.str.split(";")
    if expect_single or not text.str.contains(f"[{_COMMAS}]").any():
        return lists
    names = lists.explode(empty_as_null=False).drop_nulls().unique(maintain_order=True)
    return (
        _split_at_commas(text) if _is_comma_separated(names, list_count > 0, source_name) else lists
    )


def split_names(text: pl.Series) -> pl.Series:
    """Split at semicolons, vertical bars and line breaks, and trim the names."""
    return _split_outside_parentheses(text, _SEPARATORS).list.eval(pl.element().str.strip_chars())


def _find_literals(text: pl.Series) -> pl.Series:
    """Return a mask, possibly empty, of the lists of JSON, Python, R, Spark or PostgreSQL."""
    if all(sample.str.contains(_BRACKETED_LITERAL).all() for sample in (text.head(100), text)):
        return text.is_not_null()
    is_literal = text.str.contains(_QUOTED_LITERAL).fill_null(False)
    has_quotes = text.filter(is_literal).str.contains("[\"']").any()
    return is_literal if has_quotes else is_literal.clear()


def _parse_literals(text: pl.Series) -> pl.Series:
    content = text.str.replace(r"^character\(0|^\w*.", "").str.head(-1)
    item = pl.element()
    items = content.str.extract_all(_LITERAL_ITEM)
    items = items.list.eval(item.filter(~item.is_in([*MISSING_VALUES, "None"])))
    items = items.list.eval(item.str.replace(r"""(?s)^"(.*)"$|^'(.*)'$""", "${1}${2}"))
    if not content.str.contains("\\", literal=True).any():
        return items
    names = items.explode(empty_as_null=False).drop_nulls().unique()
    replacements = {name: _unescape_name(name) for name in names if "\\" in name}
    return items.list.eval(item.replace(replacements)) if replacements else items


def _unescape_name(name: str) -> str:
    def decode_escape(match: re.Match[str]) -> str:
        code = match[1]
        return chr(int(code[1:], 16)) if len(code) > 1 else _CONTROL_CHARACTERS.get(code, code)

    # The round trip through UTF-16 joins JSON's surrogate pairs.
    code_units = _ESCAPE_SEQUENCE.sub(decode_escape, name).encode("utf-16", "surrogatepass")
    return code_units.decode("utf-16", "replace")


def _split_outside_parentheses(text: pl.Series, separators: str, keep: str = "") -> pl.Series:
    """`keep` is empty, or a pattern that is never split, followed by `|`."""
    return text.str.extract_all(rf"(?:\([^()]*\)|\[[^\[\]]*\]|{keep}[^{separators}])+")


def _split_at_commas(text: pl.Series, *, keep_numbers: bool = True) -> pl.Series:
    """Split at commas too, but not in "Hallucination, visual" or "2,5 mg"."""
    # A match consumes the comma of an adjacent qualifier, which the second pass finds.
    for _ in range(2):
        text = text.str.replace_all(_QUALIFIER_COMMA, f"{_PROTECTED_COMMA}$1")
    number = r"\b\d+(?:,\d+)+|" if keep_numbers else r"\b\d+,\d+[ -]?\pL|"
    lists = _split_outside_parentheses(text, _SEPARATORS + _COMMAS, number)
    return lists.list.eval(pl.element().str.replace_all(_PROTECTED_COMMA, ",", literal=True))


def _is_comma_separated(names: pl.Series, has_other_lists: bool, source_name: str) -> bool:
    """In lists, the parts after a comma also occur first or alone. Doubt is an error."""
    parts = _split_at_commas(names).list.eval(pl.element().str.strip_chars())
    rows = pl.DataFrame(
        {"name": names, "first": normalize_names(parts.list.first()), "part": parts}
    )
    is_split = parts.list.len() > 1
    later = rows.filter(is_split).with_columns(pl.col("part").list.slice(1)).explode("part")
    if later.is_empty():
        return False
    is_recurring = normalize_names(later["part"]).is_in(rows["first"].implode())
    recurring_proportion = is_recurring.sum() / later.height
    if recurring_proportion >= (0.9 if has_other_lists else 0.5):
        # Among capitalised names, a new part in lower case may belong to the name before it.
        is_lowercase = later["part"].str.contains(r"^\p{Ll}")
        suspects = later.filter(
            is_lowercase & ~is_recurring & (2 * is_lowercase.sum() < later.height)
        )
        if suspects.is_empty():
            return True
    else:
        is_first_alone = later["first"].is_in(rows.filter(~is_split)["first"].implode())
        is_common = is_split.sum() / len(names) >= (0.25 if recurring_proportion < 0.1 else 0.1)
        is_suspect = is_first_alone & is_recurring
        if is_common:
            is_suspect = is_first_alone | is_recurring | (not has_other_lists)
        if (suspects := later.filter(is_suspect)).is_empty():
            return False
    cell = suspects["name"][0].strip()[:80]
    raise InputError(
        "ambiguous_list",
        t"{source_name}: {cell!r} could be one name or a list. Set [[list_separator]] to ',' if "
        t"commas separate names, or to ';' if they do not.",
    )
