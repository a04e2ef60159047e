"""Data sets, and the DataModule that serves them. Names load on first use: workers need no torch."""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach(
    __name__, submod_attrs={"module": ["CausalDataModule"], "rows": ["Rows"]}
)
