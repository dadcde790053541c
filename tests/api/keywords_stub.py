"""Generates `core/keywords.pyi` from the settings classes. Run it with `make stubs`."""

import importlib
import inspect
import pkgutil
import subprocess
import sys
import textwrap
from annotationlib import Format
from pathlib import Path

import noxsift
from noxsift.api.base import describe_options, format_annotation
from noxsift.api.reports import DATA_OPTIONS

STUB_PATH = Path(noxsift.__file__).parent / "core" / "keywords.pyi"
HEADER = '''"""The keywords of the API functions, for type checkers and editors.

Generated from the settings classes by `make stubs`. Do not edit.
"""

from collections.abc import Iterable
from os import PathLike
from typing import Literal, TypedDict

from noxsift.core.progress import ProgressCallback
'''


def find_api_functions():
    """Return every function with `@declare_options`, by the name of its keywords' TypedDict."""
    functions = {}
    for package_name in ("api", "experiments", "study"):
        package = importlib.import_module(f"noxsift.{package_name}")
        for module in pkgutil.iter_modules(package.__path__, f"{package.__name__}."):
            for value in vars(importlib.import_module(module.name)).values():
                if inspect.isfunction(value) and hasattr(value, "settings_classes"):
                    annotation = inspect.get_annotations(value, format=Format.STRING).get(
                        "options", ""
                    )
                    if annotation.startswith("Unpack["):
                        name = annotation.removeprefix("Unpack[").removesuffix("]")
                        other = functions.setdefault(name, value)
                        assert other.settings_classes == value.settings_classes, name
    return dict(sorted(functions.items()))


def format_class(name, bases, options):
    lines = [f"class {name}({', '.join(bases)}, total=False):"]
    for parameter, description in options:
        is_progress = parameter.name == "progress"
        annotation = format_annotation(parameter.annotation)
        lines.append(
            f"    {parameter.name}: {'ProgressCallback | None' if is_progress else annotation}"
        )
        docstring = f'"""{description}"""'
        lines += textwrap.wrap(docstring, 100, initial_indent="    ", subsequent_indent="    ")
    return "\n".join(lines) + ("" if options else " ...")


def generate_stub():
    shared_names = {None: "ProgressKeywords"} | {
        settings_class: f"{settings_class.__name__}Keywords" for settings_class in DATA_OPTIONS
    }
    classes = [
        format_class(name, ["TypedDict"], describe_options(settings_class))
        for settings_class, name in shared_names.items()
    ]
    for name, function in find_api_functions().items():
        taken = set(
            inspect.signature(inspect.unwrap(function), annotation_format=Format.STRING).parameters
        )
        bases, own_options = [], []
        for settings_class in sorted(
            (*function.settings_classes, None), key=lambda cls: cls not in shared_names
        ):
            options = describe_options(settings_class)
            remaining = [option for option in options if option[0].name not in taken]
            taken |= {parameter.name for parameter, _ in options}
            if settings_class in shared_names and remaining == options:
                bases.append(shared_names[settings_class])
            else:
                own_options += remaining
        classes.append(format_class(name, bases, own_options))
    command = [sys.executable, "-m", "ruff", "format", "--stdin-filename", STUB_PATH]
    text = "\n\n".join([HEADER, *classes])
    return subprocess.check_output(command, input=text, encoding="utf-8", cwd=STUB_PATH.parent)


if __name__ == "__main__":
    STUB_PATH.write_text(generate_stub(), "utf-8")
