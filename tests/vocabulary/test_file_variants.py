"""Vocabulary files in the forms in which people save them, and corrupt ones."""

from contextlib import suppress

import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st

import noxsift as nx
from noxsift.vocabulary.controls import read_controls
from noxsift.vocabulary.drugs.cyp import read_cyp_roles
from noxsift.vocabulary.drugs.dictionary import merge_dictionaries, normalize_dictionary_keys
from noxsift.vocabulary.drugs.resolver import IngredientResolver
from noxsift.vocabulary.drugs.tokens import strip_dose
from noxsift.vocabulary.events.groups import read_groups
from tests.corruption import corrupt_bytes, reduce_examples
from tests.input_checks import assert_input_error

REPORTS = pl.DataFrame({"drug": ["warfarin", "żeń", "C10AA05"], "event": ["Rash", "Świąd", "Fall"]})
VALID_FILES = {
    "atc": "code,name\nB01,Środki\nB01AA03,warfarin\nA13AA01,żeń\n",
    "tree": "child,parent\nwarfarin,Środki\nżeń,Środki\nŚrodki,all\n",
    "drug_groups": "drug,group\nwarfarin,Środki\nżeń,Środki\nC10,other\n",
    "dictionary": "raw_name,ingredient\nżeń,Środki;digoxin\nwarfarin,warfarin\n",
    "event_groups": "group,term,scope\nSkóra,Rash,narrow\n,Świąd,broad\nOther,Fall,2\n",
    "mdhier.asc": "1$2$3$4$Świąd$a$b$Skóra$c$$4$Y$\n5$2$3$4$Rash$a$b$Skóra$c$$4$Y$\n",
    "cyp": "drug,enzyme,role\nżeń,2C9,substrate\nS-warfarin,3A4; 2D6,inhibitor\n",
    "controls": "drug,event,label\nżeń,Świąd,1\nwarfarin,Rash,negative\n",
}


@pytest.fixture(scope="module")
def directory(tmp_path_factory):
    return tmp_path_factory.mktemp("files")


def read_vocabulary(directory, kind, content, encoding=None):
    (path := directory / (kind if "." in kind else "a.csv")).write_bytes(content)
    if kind == "cyp":
        return read_cyp_roles(path, encoding).by_name
    if kind == "controls":
        return read_controls(path, encoding).table.rows()
    option = {"event_groups": directory} if "." in kind else {kind: path}
    reports = nx.read(REPORTS, encoding=encoding, **option)
    return reports.tree.names, reports.tree.lineage.indices.tolist(), reports.terms.groups


@pytest.mark.parametrize("kind", VALID_FILES)
def test_encoding_option_applies_to_every_file(directory, kind):
    expected = read_vocabulary(directory, kind, VALID_FILES[kind].encode())
    assert (
        read_vocabulary(directory, kind, VALID_FILES[kind].encode("cp1250"), "cp1250") == expected
    )
    assert read_vocabulary(directory, kind, VALID_FILES[kind].encode("cp1250")) != expected


@given(st.sampled_from(list(VALID_FILES)), st.data())
@reduce_examples
def test_corrupt_file_gives_a_vocabulary_or_an_input_error(directory, kind, data):
    with suppress(nx.InputError):
        assert read_vocabulary(
            directory, kind, data.draw(corrupt_bytes(VALID_FILES[kind].encode()))
        )


@given(corrupt_bytes(b"apo-metoprolol tartrate/hct 2,5/12,5 mg 1-0-0 tabs (lopressor) ^x^"))
def test_corrupt_drug_name_resolves_to_no_empty_ingredient(name):
    text = name.decode(errors="replace")
    assert all(IngredientResolver().resolve(text)) and bool(strip_dose(text)) == bool(text)


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("liver.txt", 'Rash\n"Hepatitis, toxic"\nCrohn’s disease\n'),
        ("liver.txt", "Our terms\n\nterm\nRash\nHepatitis, toxic\nCrohn's disease\n"),
        ("liver.csv", "Rash\nHepatitis, toxic\nCrohn's disease\n"),
        ("a.csv", 'group,terms\nliver,"Rash; Hepatitis, toxic\nCrohn\'s disease"\n'),
    ],
)
def test_term_list_formats(tmp_path, name, text):
    (path := tmp_path / name).write_text(text, encoding="utf-8")
    [group] = read_groups(path)
    assert (group.name, group.narrow) == ("liver", {"rash", "hepatitis, toxic", "crohn's disease"})


def test_group_table_without_header_is_rejected(tmp_path):
    (path := tmp_path / "a.txt").write_text("Skin\tRash\nSkin\tItch\n")
    with assert_input_error("missing_column", role="term"):
        read_groups(path)


def test_drug_group_may_list_its_members_in_one_cell(directory):
    text = "group,drug\nŚrodki,warfarin; żeń\nother,C10\n"
    expected = read_vocabulary(directory, "drug_groups", VALID_FILES["drug_groups"].encode())
    assert read_vocabulary(directory, "drug_groups", text.encode()) == expected


def test_stored_dictionary_keeps_its_entries_with_curly_apostrophes():
    stored = pl.DataFrame({"key": ["st john’s wort"], "ingredients": [["hypericum"]]})
    assert (
        merge_dictionaries([stored])["key"].item()
        == normalize_dictionary_keys(pl.Series(["St John’s wort"])).item()
    )
