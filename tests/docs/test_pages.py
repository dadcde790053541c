"""What the manual names must exist: its links, commands, options and Python keywords."""

import ast
import inspect
import re
from functools import cache, reduce

import pytest

import noxsift as nx
from noxsift.cli.app import build_app
from tests.docs.pages import PAGES, ROOT, get_page_name, parse_blocks, read_prose

each_page = pytest.mark.parametrize("page", PAGES, ids=get_page_name)


@cache
def get_flags(*command):
    """Return the flags of `command` and of each of its subcommands."""
    app = reduce(lambda app, word: app[word], command, root := build_app())
    if subcommands := [word for word in app if not word.startswith("-")]:
        return {
            key: flags for word in subcommands for key, flags in get_flags(*command, word).items()
        }
    arguments = app.assemble_argument_collection(default_parameter=root.default_parameter)
    return {command: {"--help", *(flag for argument in arguments for flag in argument.names)}}


def find_links(page):
    return re.findall(r"\]\((?!\w+:)([^)#\s]*)(?:#([^)\s]+))?\)", read_prose(page))


@each_page
def test_links_resolve(page):
    for path, anchor in find_links(page):
        target = page.parent / path if path else page
        assert target.exists(), path
        if anchor:
            headings = re.findall(r"^#+ (.+)$", read_prose(target), re.M)
            anchors = {re.sub(r"[^\w -]", "", h.lower()).replace(" ", "-") for h in headings}
            assert anchor in anchors, f"{path}#{anchor}"


def test_the_readme_links_to_every_page():
    linked = {ROOT / path for path, _ in find_links(ROOT / "README.md")}
    assert set(ROOT.glob("docs/**/*.md")) <= linked


@each_page
def test_commands_have_the_options_that_are_named(page):
    texts = [span.split() for span in re.findall(r"`([^`]+)`", read_prose(page))]
    texts += [
        words for b in parse_blocks(page) if b.language == "sh" for words in b.parse_commands()
    ]
    for words in filter(None, texts):
        has_program = words[0] == "noxsift"
        words = words[has_program:]
        # The last two are PLINK's and REGENIE's.
        if words in ([], ["--version"], ["--glm"], ["--af-cc"]):
            continue
        for length in (2, 1, 0) if words[0].startswith("--") else (2, 1):
            flag_sets = [
                flags for key, flags in get_flags().items() if [*key[:length]] == words[:length]
            ]
            if flag_sets:
                used_flags = set(re.findall(r"(?<!\S)--[a-z][a-z0-9-]*", " ".join(words)))
                assert not used_flags.difference(*flag_sets), " ".join(words)
                break
        else:
            assert not has_program or words[0].isupper(), " ".join(words)


@each_page
def test_api_functions_have_the_keywords_that_are_named(page):
    def resolve_name(dotted):
        return reduce(getattr, dotted.split(".")[1:], nx)

    for dotted in re.findall(r"\bnx(?:\.\w+)+", page.read_text("utf-8")):
        assert resolve_name(dotted)
    for block in parse_blocks(page):
        nodes = ast.walk(ast.parse(block.text if block.language == "python" else ""))
        for call in (node for node in nodes if isinstance(node, ast.Call)):
            if re.fullmatch(r"nx(\.\w+)+", dotted := ast.unparse(call.func)):
                keywords = {keyword.arg: None for keyword in call.keywords}
                inspect.signature(resolve_name(dotted)).bind_partial(**keywords)


def test_the_api_reference_lists_every_public_name():
    text = (ROOT / "docs/reference/python.md").read_text("utf-8")
    assert {*nx.__all__} - {*re.findall(r"\bnx\.(\w+)", text)} == {"__version__"}
