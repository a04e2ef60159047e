"""The user's classifier, as a function of feature values."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from itertools import chain
from typing import Any

import numpy as np
import pandas as pd
import torch
from torch import Tensor, nn

from lightning_ncf.config.recourse import RecourseSettings
from lightning_ncf.errors import InputError
from lightning_ncf.recourse.space import FeatureSpace
from lightning_ncf.scm.encoding import level_key

# Keeps log f finite, so that a chain can cross ground where a classifier says exactly 0.
_LEAST_PROBABILITY = 1e-9
_TABLE_ROWS = 65_536
# A module always sees batches of one size, because a matrix product's last bits depend on its
# shape. On a processor, this size also keeps the hidden layers in the cache.
_CPU_ROWS, _GPU_ROWS = 512, 16_384


class Classifier:
    """The probability of the wanted outcome."""

    device = torch.device("cpu")

    def __init__(self, space: FeatureSpace) -> None:
        self.space = space

    def _predict(self, values: Tensor) -> Tensor:
        raise NotImplementedError

    def probability(self, values: Tensor) -> Tensor:
        """Float64 [...] for values [..., features]."""
        rows = values.reshape(-1, values.shape[-1])
        if not len(rows):
            return values.new_zeros(values.shape[:-1])
        answers = torch.cat([self._predict(part) for part in rows.split(_TABLE_ROWS)])
        bad = ~((answers >= 0) & (answers <= 1))
        if bad.any():
            row = self.space.table(rows[bad][:1]).to_dict("records")[0]
            answer = answers[bad][0].item()
            fix = (
                "Mend it, or keep it from such rows with `ranges`."
                if np.isnan(answer)
                else "It must return probabilities; for a module, see `module_output`."
            )
            shown = "NaN" if np.isnan(answer) else f"{answer:g}"
            raise InputError(f"The classifier returned {shown} for the row {row}. {fix}")
        return answers.reshape(values.shape[:-1])

    def log_probability(self, values: Tensor) -> Tensor:
        return self.probability(values).clamp(min=_LEAST_PROBABILITY).log()

    @contextmanager
    def evaluating(self) -> Iterator[None]:
        yield


class TableClassifier(Classifier):
    """A function of a DataFrame. It has no gradient."""

    def __init__(self, predict: Callable, space: FeatureSpace, like: pd.DataFrame | None) -> None:
        super().__init__(space)
        self._function, self._like = predict, like
        # Every level in its column's type. Picking from these is far quicker than decoding.
        most = max(1, *(len(feature.levels) for feature in space.features))
        each_level = torch.arange(most)[:, None].minimum(
            torch.tensor([f.high for f in space.features])
        )
        menu = space.table(each_level.double().where(space.is_levelled, space.low), like)
        # scikit-learn would otherwise build a Python string for each cell in each call.
        texts = menu.columns[menu.dtypes == "str"]
        self._menu = (
            menu.astype(dict.fromkeys(texts, pd.StringDtype("python", np.nan)))
            if len(texts)
            else menu
        )
        self._choices = [column.values for _, column in self._menu.items()]

    def _table(self, values: Tensor) -> pd.DataFrame:
        if values.isnan().any():
            return self.space.table(values, self._like)
        columns = [
            choices.take(column.astype(np.intp))
            if feature.levels
            else column.astype(choices.dtype.type)
            for feature, choices, column in zip(
                self.space.features, self._choices, values.numpy().T, strict=True
            )
        ]
        return pd.DataFrame(dict(zip(self._menu.columns, columns, strict=True)), copy=False)

    def _predict(self, values: Tensor) -> Tensor:
        table = self._table(values)
        try:
            answers = self._function(table)
        except ValueError as error:
            raise InputError(
                f"The classifier refused some rows: {error!s:.500}. If a number stands for a "
                "category, declare it in `variables`; `ranges` keeps the search from other values."
            ) from error
        return _wanted_column(torch.tensor(np.asarray(answers, dtype=np.float64)), len(values))


class ModuleClassifier(Classifier):
    """A torch module. Its input is linear in the encoding, and `lift` is that map's matrix."""

    def __init__(self, module: nn.Module, space: FeatureSpace, settings: RecourseSettings) -> None:
        super().__init__(space)
        self.module, self._gives_logits = module, settings.module_output == "logit"
        self._is_scaled = settings.module_input == "scaled"
        tensors = chain(module.parameters(), module.buffers(), [torch.zeros(0)])
        first = next(tensor for tensor in tensors if tensor.is_floating_point())
        self.device, self._dtype = first.device, first.dtype
        self.rows_at_once = _CPU_ROWS if self.device.type == "cpu" else _GPU_ROWS
        self.lift = (torch.eye(space.width) if self._is_scaled else _in_units(space)).to(first)

    def inputs(self, values: Tensor) -> Tensor:
        if self._is_scaled:
            return self.space.encode(values).to(self.lift)
        columns = []
        for feature, column in zip(self.space.features, values.unbind(-1), strict=True):
            if feature.levels:
                hot = column[..., None] == torch.arange(len(feature.levels))
                columns.append(hot.double() @ _level_inputs(feature.levels))
            else:
                columns.append(column[..., None])
        return torch.cat(columns, dim=-1).to(self.lift)

    def log_forward(self, inputs: Tensor) -> Tensor:
        """log f, with its gradient."""
        output = self._forward(inputs)
        if self._gives_logits:
            return nn.functional.logsigmoid(output)
        return (output + _LEAST_PROBABILITY).log()

    def _forward(self, inputs: Tensor) -> Tensor:
        size = self.rows_at_once
        padding = inputs[:1].detach().expand(-len(inputs) % size, -1)
        parts = (torch.cat([inputs, padding]) if len(padding) else inputs).split(size)
        try:
            outputs = [self.module(part) for part in parts]
        except RuntimeError as error:
            raise InputError(
                f"The module failed on a tensor of shape {list(parts[0].shape)}: {error}. Check "
                "`features` and `module_input`, or pass a function of a DataFrame instead."
            ) from error
        output = torch.cat(outputs)
        if self._gives_logits and output.shape[1:] == (2,):
            output = output[:, 1] - output[:, 0]
        return _wanted_column(output, size * len(parts))[: len(inputs)]

    @torch.no_grad()
    def _predict(self, values: Tensor) -> Tensor:
        with self.evaluating():
            output = self._forward(self.inputs(values)).cpu().double()
        return output.sigmoid() if self._gives_logits else output

    @contextmanager
    def evaluating(self) -> Iterator[None]:
        """Dropout off and batch statistics frozen; afterwards the module is as it was."""
        modes = {part: part.training for part in self.module.modules()}
        self.module.eval()
        try:
            yield
        finally:
            for part, mode in modes.items():
                part.training = mode


def as_classifier(
    model: Any, space: FeatureSpace, settings: RecourseSettings, like: pd.DataFrame | None = None
) -> Classifier:
    """`like` holds a training row, whose column labels and types a table's classifier gets."""
    if hasattr(model, "predict_proba"):
        return TableClassifier(model.predict_proba, space, like)
    if isinstance(model, nn.Module):
        return ModuleClassifier(model, space, settings)
    if callable(model):
        return TableClassifier(model, space, like)
    raise InputError(
        "The classifier must have `predict_proba`, be a function of a DataFrame, or be a torch "
        f"module. A {type(model).__name__} is none of these."
    )


def _wanted_column(output: Tensor, rows: int) -> Tensor:
    if output.shape not in ((rows,), (rows, 1), (rows, 2)):
        raise InputError(
            f"For {rows} rows the classifier returned the shape {list(output.shape)}. It must "
            "give one number a row, or two with the wanted outcome second. With more classes, "
            "pass a function that picks the wanted one."
        )
    return output if output.dim() == 1 else output[:, -1]


def _level_inputs(levels: tuple) -> Tensor:
    """[levels, inputs]: numbers and booleans stand for themselves, and text is one-hot."""
    if any(isinstance(level, str) for level in levels):
        return torch.eye(len(levels), dtype=torch.float64)
    return torch.tensor([[level_key(level)] for level in levels], dtype=torch.float64)


def _in_units(space: FeatureSpace) -> Tensor:
    columns = []
    for j, feature in enumerate(space.features):
        if feature.levels:
            part, place = _level_inputs(feature.levels), space.blocks[feature.name].start
        else:
            part, place = space.span[j].reshape(1, 1), space.numeric.index(j)
        columns.append(nn.functional.pad(part, (0, 0, place, space.width - place - len(part))))
    return torch.cat(columns, dim=1)
