"""The commands `download` and `import`."""

from pathlib import Path
from typing import Annotated

from cyclopts import Parameter

import noxsift as nx
from noxsift.cli.options import FLAT, flatten_into
from noxsift.cli.output import print_messages, run_command
from noxsift.sources.settings import DownloadSettings, DownloadSource, ImportSettings
from noxsift.vocabulary.settings import VocabularyOptions

_WHAT = Parameter(help="FAERS quarters, the Canada Vigilance extract, or DiAna's drug vocabulary.")
_FILES = Parameter(help="Archives, files or directories, as the agency publishes them.")
_VOCABULARY = flatten_into("Vocabulary, which the store remembers", 2)


def run_download(
    what: Annotated[DownloadSource, _WHAT],
    /,
    *,
    settings: Annotated[DownloadSettings, FLAT] = DownloadSettings(),
) -> None:
    """Download public adverse event reports or a drug vocabulary.

    Interrupted downloads resume, and valid files that are already there are skipped.
    """
    run_command(nx.download, [what], (), settings)


def run_import(
    *files: Annotated[Path, _FILES],
    settings: Annotated[ImportSettings, FLAT] = ImportSettings(),
    vocabulary: Annotated[VocabularyOptions, _VOCABULARY] = VocabularyOptions(),
) -> None:
    """Add agencies' files, E2B messages or line listings to a store.

    With no file, repair the store and map its drug names again.
    """
    from noxsift.reporting.terminal import render_attrition

    result = nx.ingest(*files, **settings.to_dict(), **vocabulary.get_non_defaults())
    print(f"{result.title}\n{render_attrition(result.trail)}", flush=True)
    print_messages(*result.messages)
