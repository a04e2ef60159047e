"""Data sets and their DataModule. Names load on first use, since workers need no torch."""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach(
    __name__, submod_attrs={"module": ["CausalDataModule"], "rows": ["Rows"]}
)
