"""The dossier of a study."""

from noxsift.reporting.view import View
from noxsift.reporting.views.study.report import (
    build_dossier_blocks,
    build_dossier_provenance,
    render_dossier_text,
)
from noxsift.reporting.views.study.suppression import suppress_dossier

STUDY_VIEW = View(
    build_blocks=build_dossier_blocks,
    suppress=suppress_dossier,
    render_text=render_dossier_text,
    build_provenance=build_dossier_provenance,
)
