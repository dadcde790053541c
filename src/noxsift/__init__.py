"""Pharmacovigilance: find the drugs and drug combinations behind an adverse event.

Every command is a function here, with the data first and the options by keyword::

    import noxsift as nx

    nx.cocktails("reports.csv", event="Rhabdomyolysis").write("findings.html")
"""

import lazy_loader

# The exports are listed in __init__.pyi. Loading each on first use keeps `--help` fast.
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
