"""The package's data modules, for scripts in this checkout."""

from lightning_ncf.data_modules.module import CausalDataModule
from lightning_ncf.data_modules.rows import Rows

__all__ = ["CausalDataModule", "Rows"]
