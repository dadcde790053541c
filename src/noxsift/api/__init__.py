"""The public functions, which `noxsift/__init__.pyi` exports. Every command calls one."""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach(__name__, ["genetics", "literature"])
