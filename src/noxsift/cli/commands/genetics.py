"""The `genetics` commands."""

from pathlib import Path
from typing import Annotated

from cyclopts import Group, Parameter

import noxsift as nx
from noxsift.analyses.genetics.settings import BuildSettings, ClassifySettings
from noxsift.cli.options import FLAT, OutputFiles, PrivacyFlags
from noxsift.cli.output import run_command, validate_not_overwriting
from noxsift.core.settings import PrivacyOptions

_FILES = Group("Files", sort_key=0)
_REPORTS_HELP = "Spontaneous reports for IC and PRR, in place of those that atlas.toml names."
_ATLAS_HELP = "The table from `genetics build`, your own table or workbook, or an atlas.toml."
_ANCHORS_HELP = "Table of drug, icd10 and label: pairs known to be a reaction or an indication."
_GOLD_HELP = "Table of drug, icd10 and class, against which accuracy and F1 are measured."


def run_build(
    plan: Annotated[Path, Parameter(help="The atlas.toml that names the result files.")],
    /,
    *,
    reports: Annotated[Path | None, Parameter(help=_REPORTS_HELP, group=_FILES)] = None,
    out: OutputFiles = (),
    settings: Annotated[BuildSettings, FLAT] = BuildSettings(),
    privacy: PrivacyFlags = PrivacyOptions(),
) -> None:
    """Build an atlas of associations from REGENIE, PLINK 2, SAIGE or GWAS-SSF files."""
    from noxsift.analyses.genetics.config import read_atlas_config

    validate_not_overwriting(
        read_atlas_config(plan.expanduser(), settings.encoding).input_paths, out
    )
    run_command(nx.genetics.build, [plan, reports], out, settings, privacy)


def run_classify(
    atlas: Annotated[Path, Parameter(help=_ATLAS_HELP)],
    /,
    *,
    anchors: Annotated[Path, Parameter(help=_ANCHORS_HELP, group=_FILES)],
    gold: Annotated[Path | None, Parameter(help=_GOLD_HELP, group=_FILES)] = None,
    out: OutputFiles = (),
    settings: Annotated[ClassifySettings, FLAT] = ClassifySettings(),
) -> None:
    """Classify associations as indication, predisposition or inconclusive, and flag effects."""
    run_command(nx.genetics.classify, [atlas, anchors, gold], out, settings)
