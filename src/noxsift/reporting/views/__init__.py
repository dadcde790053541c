"""A view for each analysis. Each loads on first use, since it imports its analysis."""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
