"""The naming and message conventions of the source."""

import ast
import re
from collections import defaultdict
from pathlib import Path

import noxsift as nx

ROOT = Path(__file__).parents[1]
VERBS = frozenset(
    """accept accumulate add adjust advance aggregate align allocate analyze annotate append apply
    assemble assert assess assign attach attribute average bin bind blank bootstrap bound build
    cache calibrate call cancel cast center check choose classify clean clear clip close cluster
    coerce collapse collect combine commit compare compile compress compute concat connect contains
    convert copy correct count create cross crossover declare decode decompress decorate
    deduplicate delete derive describe detect digest discard display divide download draw drop
    embed emit encode ensure enumerate escape estimate evaluate evolve exclude execute exit expand
    explain export extend extract factorize fetch fill filter finalize find fit flatten flip flush
    fold format from gather generate get group handle has hash identify import impute increment
    index infer ingest initialize insert inspect integrate interpolate intersect invert is iter
    jit join keep label launch link list load locate lock log look make map mark mask match
    maximize measure merge minimize move multiply mutate narrow normalize open optimize order pack
    pad parse partition permute pivot plot pool pop predict prepare print process project propose
    prune push query quote raise rank read recode record recover reduce refine register reject
    release remove rename render reorder repair replace report require resample reset reshape
    resolve restore restrict resume retry rewrite round run sample save scale scan score screen
    search select send set shift should shrink shuffle simulate skip solve sort split squash
    stack standardize start stop store stratify stream strip submit subtract sum summarize
    suggest suppress swap sync tabulate take terminate test time to tokenize track train transform
    translate transpose trim truncate try tune unescape unpack unpivot unwrap update validate
    verify wait walk watch weight widen wrap write""".split()  # noqa: SIM905
)
RELEASED_NAMES = {*nx.__all__, "main", "new", "draws"}
MESSAGE_FACTORIES = {"InputError", "make_detail", "make_info", "make_warning"}


def iter_nodes(node_type, directory="src"):
    for path in sorted((ROOT / directory).rglob("*.py")):
        for node in ast.walk(ast.parse(path.read_bytes())):
            if isinstance(node, node_type):
                yield f"{path.relative_to(ROOT).as_posix()}:{node.lineno}", node


def find_functions_without_verb(directory="src"):
    """Return the functions that do not start with a verb, and the number examined."""
    functions = [
        (location, node.name)
        for location, node in iter_nodes(ast.FunctionDef, directory)
        if not node.name.startswith("__")
        and node.name not in RELEASED_NAMES
        and not re.search(
            "property|fixture|override", " ".join(map(ast.unparse, node.decorator_list))
        )
    ]
    violations = [
        f"{location} {name}"
        for location, name in functions
        if name.lstrip("_").split("_")[0] not in VERBS
    ]
    return violations, len(functions)


def test_function_names_start_with_a_verb():
    for directory in ("src", "tests", "benchmarks"):
        violations, function_count = find_functions_without_verb(directory)
        assert len(violations) <= function_count / 20, violations


def test_class_names_are_unique():
    locations = defaultdict(list)
    for location, node in iter_nodes(ast.ClassDef):
        locations[node.name.lstrip("_")].append(location)
    assert not {name: paths for name, paths in locations.items() if len(paths) > 1}


def test_message_values_are_named():
    assert not [
        f"{location} {node.str}"
        for location, node in iter_nodes(ast.Interpolation)
        if not re.fullmatch(r"[A-Za-z_][\w.]*", node.str)
    ]


def test_messages_mark_their_options():
    """A literal flag would be wrong in Python, which spells options differently."""
    assert not [
        f"{location} {text}"
        for location, node in iter_nodes(ast.TemplateStr)
        for part in node.values
        if isinstance(part, ast.Constant)
        and re.search(r"(?<![\w-])--[a-z]", text := re.sub(r"`[^`]*(`|$)|^[^`]*`", "", part.value))
    ]


def test_message_codes_are_identifiers():
    assert not [
        location
        for location, node in iter_nodes(ast.Call)
        if ast.unparse(node.func) in MESSAGE_FACTORIES
        and not isinstance(node.args[0], ast.Name | ast.Attribute)
        and not re.fullmatch(r"'[a-z][a-z0-9_]+'", ast.unparse(node.args[0]))
    ]
