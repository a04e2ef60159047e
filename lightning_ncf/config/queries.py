"""The settings of a counterfactual query."""

from typing import Annotated, Any, Literal

from pydantic import AfterValidator, BeforeValidator, Field

from lightning_ncf.config.base import Section

Method = Literal["natural", "do", "backtracking"]


def as_list(value: Any) -> Any:
    """One value may stand where a list is expected."""
    return [value] if isinstance(value, str | int | float) else value


def _check_eps(eps: float) -> float:
    if not 0 < eps < 1:
        raise ValueError("ε must lie strictly between 0 and 1")
    return eps


# Tables may label their columns with numbers.
Name = Annotated[str, BeforeValidator(str)]
Eps = Annotated[float, AfterValidator(_check_eps)]


class SolverSettings(Section):
    """How an answer is defined and found, whatever the method and ε."""

    measure: Literal["noise", "cdf", "entropy", "density"] = "noise"
    distance: str = "mechanism"
    solver: Literal["default", "lagrangian"] = "default"
    lagrangian_steps: int = Field(default=50_001, ge=1)
    # For method="backtracking": the mode, a draw from the posterior, or the mode that moves at
    # most `moves` noises. `weights` prices each variable's noise; the default is 1.
    backtracking: Literal["mode", "samples", "sparse"] = "mode"
    moves: int = Field(default=1, ge=1)
    weights: dict[Name, Annotated[float, Field(gt=0, allow_inf_nan=False)]] = Field(
        default_factory=dict
    )


class QuerySettings(SolverSettings):
    method: Method = "natural"
    eps: Eps = 1e-3
    fixed: Annotated[tuple[Name, ...], BeforeValidator(as_list)] = ()
    # None: one draw for a complete row, and 64 for a row with empty cells.
    draws: int | None = Field(default=None, ge=1, le=100_000)
    seed: int = 0
