import polars as pl
import pytest

from noxsift.io.writers import write_workbook
from noxsift.vocabulary.drugs.cyp import CYP_COUNT_NAMES, read_cyp_roles
from tests.input_checks import assert_input_error, write_file

EXPECTED_ROLES = {
    "warfarin": {("2c9", "substrate")},
    "simvastatin": {("3a4", "substrate")},
    "fluconazole": {("2c9", "inhibitor"), ("2c19", "inhibitor"), ("3a4", "inhibitor")},
}
LAYOUTS = {
    "a row for each role": """drug,enzyme,role
S-warfarin,CYP2C9,Substrate
simvastatin,CYP3A,sensitive substrate
simvastatin,OATP1B3,substrate
Fluconazole,2C9; 2C19,inhibitor
,CYP3A4,inhibitor
rifampin,CYP3A,inducer
tacrolimus,CYP3A5,substrate
""",
    "FDA's": """Examples of drugs that interact
Drug or Other Substance,CYP Strg INH,CYP Mod INH,CYP Strg IND,CYP SENS SUB,TRNSP SUB
warfarin19,,,,2C9 moderate sensitive substrate,
simvastatin,,,,3A sensitive substrate,OATP1B1; OATP1B3 substrate
"fluconazole 3, 4",2C19 strong inhibitor,3A; 2C9 moderate inhibitor5,,,
rifampin,,,3A; 2C19 strong inducer,,
""",
    "Flockhart's, in sections": """SUBSTRATES,,,
1A2,2C9,2C19,"3A4,5,7"
caffeine2,S-warfarin1,,Statins:
,,,simvastatin
,,,NOT pravastatin
INHIBITORS,,,
1A2,2C9,2C19,"3A4,5,7"
fluvoxamine,■ fluconazole2,fluconazole,fluconazole
INDUCERS,,,
1A2,2C9,2C19,"3A4,5,7"
tobacco,rifampin,rifampin,rifampin
""",
    "Flockhart's, with lists in cells": """,CYP2C9,CYP2C19,CYP3A4/5
Inhibitors,fluconazole,fluconazole,fluconazole
Substrates,(S)warfarin→7-OH,,"NOT pravastatin
simvastatin (not 3A5)"
""",
    "lists under full headers": """2C9 substrates,3A4 substrates,2C9 inhibitors,2C19 inh,3A inh
warfarin,simvastatin,fluconazole,fluconazole,fluconazole
""",
    "drugs by enzymes": """Drug,CYP2C9,CYP2C19,CYP3A4
warfarin,S,,
simvastatin,,,substrate
fluconazole,Inh,inhibitor,Inh
""",
}


@pytest.mark.parametrize("layout", LAYOUTS)
def test_every_layout_gives_the_same_roles(layout, tmp_path):
    assert read_cyp_roles(write_file(tmp_path, LAYOUTS[layout])).by_name == EXPECTED_ROLES


def test_workbook_may_have_a_sheet_for_each_role(tmp_path):
    enzymes = ["2C9", "2C19", "3A457"]
    rows = {"Substrates": ["warfarin", None, "simvastatin"], "Inhibitors": ["fluconazole"] * 3}
    schema = dict.fromkeys(enzymes, pl.String)
    sheets = {name: pl.DataFrame([row], schema, orient="row") for name, row in rows.items()}
    write_workbook(tmp_path / "table.xlsx", sheets)
    assert read_cyp_roles(tmp_path / "table.xlsx").by_name == EXPECTED_ROLES


@pytest.mark.parametrize(
    ("text", "code", "values"),
    [
        ("2C9,2D6\nwarfarin,codeine\n", "missing_cyp_role", {"drug": "warfarin"}),
        (
            "drug,enzyme,role\nwarfarin,2C9,victim\n",
            "invalid_cyp_role",
            {"match": "row 2, column 'role'"},
        ),
        ("drug,dose\nwarfarin,5\n", "no_cyp_roles", {}),
    ],
)
def test_table_without_roles_is_rejected(text, code, values, tmp_path):
    with assert_input_error(code, **values):
        read_cyp_roles(write_file(tmp_path, text))


def test_fda_roles_apply_to_salts_synonyms_and_brands(shared):
    roles = read_cyp_roles(shared / "data/vocab/fda_cyp_roles.csv")
    matrix = roles.build_role_matrix(["Metoprolol succinate", "Zocor", "amiodarone", "ramipril"])
    assert [
        [name for name, has_role in zip(CYP_COUNT_NAMES, row, strict=True) if has_role]
        for row in matrix
    ] == [
        ["cyp2d6_substrates"],
        ["cyp3a4_substrates"],
        ["cyp2c9_inhibitors", "cyp2d6_inhibitors", "cyp3a4_inhibitors"],
        [],
    ]
    assert sum(map(len, roles.by_name.values())) == 145
