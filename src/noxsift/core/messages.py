"""Messages as data: a stable code, a severity and named values. Text is rendered last.

A message is written as a template string. Each interpolated variable becomes a named value, and
`[[name]]` or `[[name=value]]` marks an option, which each interface spells in its own way:

>>> case_count = 2
>>> message = make_warning("few_cases", t"Only {case_count:count case}. Set [[min_cases=0]].")
>>> message.values
{'case_count': 2}
>>> message.render("cli"), message.render("python")
('Only 2 cases. Set --min-cases 0.', 'Only 2 cases. Set min_cases=0.')

Python's format specifications apply, and these:

==============  ====================================================================
`count NOUN`    `format_count`
`list [LIMIT]`  `format_list`
`value`         `format_value`
`option`        the value is the name of an option
`suggest`       " Did you mean ...?" for the result of `suggest_names`, if not empty
==============  ====================================================================
"""

import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from string import Formatter
from string.templatelib import Template
from typing import Any, Literal, override

from noxsift.core.formatting import format_cli_flag, format_count, format_list, format_value

type Severity = Literal["detail", "info", "warning", "error"]
type Interface = Literal["cli", "python"]

OPTION_MARKUP = re.compile(r"\[\[(\w+)(?:=(.*?))?\]\]")


@dataclass(frozen=True)
class Message:
    """A note, warning or error.

    Attributes
    ----------
    code
        Stable identifier. Programs test this, never the text.
    severity
        `detail` is only recorded in the result; `info` says what was counted; `warning` needs the
        user's attention; `error` stopped the analysis or one of its steps.
    template
        Format string over `values`.
    values
        Named values, of types that JSON can hold, or other messages.
    shareable
        Whether `values` may appear in an HTML report of private data.
    """

    code: str
    severity: Severity
    template: str
    values: Mapping[str, Any] = field(default_factory=dict, hash=False)
    shareable: bool = False

    def render(self, interface: Interface = "cli") -> str:
        """Return the text, with options spelt for the command line or for Python."""
        return MessageFormatter(interface).format_message(self)

    def __str__(self) -> str:
        return self.render()


class MessageFormatter(Formatter):
    """Renders messages for one interface."""

    def __init__(self, interface: Interface) -> None:
        self.interface = interface

    def format_message(self, message: Message) -> str:
        template = OPTION_MARKUP.sub(
            lambda match: self._format_option(match[1], match[2]), message.template
        )
        return self.vformat(template, (), message.values)

    @override
    def get_field(self, field_name: str, args: Any, kwargs: Mapping[str, Any]) -> tuple[Any, str]:
        # A template can come from a saved file, so it gets no attribute access.
        return kwargs[field_name], field_name

    @override
    def format_field(self, value: Any, format_spec: str) -> str:
        match format_spec.split(" ", 1):
            case ["count", noun]:
                return format_count(value, noun)
            case ["list", *limit]:
                return format_list(value, *map(int, limit))
            case ["value"]:
                return format_value(value)
            case ["option"]:
                return self._format_option(value)
            case ["suggest"]:
                return f" Did you mean {format_list(value)}?" if value else ""
        if isinstance(value, list) and all(isinstance(item, Message) for item in value):
            return " ".join(map(self.format_message, value))
        if isinstance(value, Message):
            return self.format_message(value)
        return format(value, format_spec)

    def _format_option(self, name: str, value: str | None = None) -> str:
        if self.interface == "cli":
            return format_cli_flag(name) + ("" if value in (None, "True") else f" {value}")
        if value is None:
            return name
        is_literal = re.fullmatch(r"True|-?[\d.]+", value)
        return f"{name}={value}" if is_literal else f'{name}="{value}"'


def make_message(
    severity: Severity, code: str, text: Template, *, shareable: bool = False, **extra_values: Any
) -> Message:
    """Build a message. `extra_values` are named values that the text does not show."""
    values = {name: _convert_value(value) for name, value in extra_values.items()}
    template = _compile_template(text, values)
    return Message(code, severity, template, values, shareable or not values)


def make_detail(code: str, text: Template, *, shareable: bool = False, **values: Any) -> Message:
    """Build a message that the result records and the command does not print."""
    return make_message("detail", code, text, shareable=shareable, **values)


def make_info(code: str, text: Template, *, shareable: bool = False, **values: Any) -> Message:
    """Build a message that says what was counted or chosen."""
    return make_message("info", code, text, shareable=shareable, **values)


def make_warning(code: str, text: Template, *, shareable: bool = False, **values: Any) -> Message:
    """Build a message that the user must act on, or know before reading the result."""
    return make_message("warning", code, text, shareable=shareable, **values)


def suggest_names(name: str, known_names: Iterable[str]) -> list[str]:
    """Return up to three of `known_names` that resemble `name`."""
    from rapidfuzz import fuzz, process, utils

    choices = list(dict.fromkeys(known_names))
    # Misspellings take precedence over names that contain `name`, which are many and less similar.
    for scorer, cutoff in ((fuzz.ratio, 70), (fuzz.WRatio, 88)):
        matches = process.extract(
            name, choices, scorer=scorer, processor=utils.default_process, score_cutoff=cutoff
        )
        if matches:
            return [match[0] for match in matches[:3]]
    return []


def _compile_template(text: Template, values: dict[str, Any]) -> str:
    """Return the format string of `text`, and add its interpolations to `values`."""
    pieces = []
    for piece in text:
        if isinstance(piece, str):
            pieces.append(piece.replace("{", "{{").replace("}", "}}"))
        elif isinstance(piece.value, Template):
            pieces.append(_compile_template(piece.value, values))
        else:
            name, value = re.findall(r"\w+", piece.expression)[-1], _convert_value(piece.value)
            while values.setdefault(name, value) is not value and values[name] != value:
                name += "_"
            conversion = f"!{piece.conversion}" if piece.conversion else ""
            pieces.append(f"{{{name}{conversion}:{piece.format_spec}}}")
    return "".join(pieces)


def _convert_value(value: Any) -> Any:
    if hasattr(value, "tolist"):
        value = value.tolist()
    if value is None or isinstance(value, str | int | float | Message):
        return value
    if isinstance(message := getattr(value, "message", None), Message):
        return message
    return [_convert_value(item) for item in value] if isinstance(value, Iterable) else str(value)
