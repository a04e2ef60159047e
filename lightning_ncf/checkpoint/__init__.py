"""The model file. It holds only tensors and plain data, so loading it never runs code."""

from lightning_ncf.checkpoint.bounds import read_bounded
from lightning_ncf.checkpoint.model import (
    MODEL_FILE,
    VERSION,
    describe_model,
    load_model,
    model_file,
    read_model,
    save_model,
)
from lightning_ncf.checkpoint.tensors import read_tensors, write_tensors

__all__ = [
    "MODEL_FILE",
    "VERSION",
    "describe_model",
    "load_model",
    "model_file",
    "read_bounded",
    "read_model",
    "read_tensors",
    "save_model",
    "write_tensors",
]
