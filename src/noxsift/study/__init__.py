"""Runs every analysis from one study file and writes one dossier."""

from noxsift.study.runner import run
from noxsift.study.template import new

__all__ = ["new", "run"]
