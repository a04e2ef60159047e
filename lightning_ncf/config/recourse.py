"""The settings of `ncf.explain`: what may change, the priors, and the sampler."""

from typing import Annotated, Any, Literal, Self

from pydantic import BeforeValidator, Field, FiniteFloat, StrictInt, model_validator

from lightning_ncf.config.base import Section, Seed
from lightning_ncf.config.queries import Eps, Name, as_list
from lightning_ncf.config.variables import Declaration, Level

_DISLIKED_WEIGHT = 0.1


def _as_weights(value: Any) -> Any:
    """Levels that are only listed get the usual weight."""
    value = as_list(value)
    return dict.fromkeys(value, _DISLIKED_WEIGHT) if isinstance(value, list | tuple) else value


Positive = Annotated[float, Field(gt=0, allow_inf_nan=False)]
Names = Annotated[tuple[Name, ...], BeforeValidator(as_list)]
Codes = Annotated[tuple[FiniteFloat, ...], BeforeValidator(as_list)]
Weights = Annotated[dict[Level, Annotated[float, Field(gt=0, le=1)]], BeforeValidator(_as_weights)]


class Dependence(Section):
    """Equation 5, in the user's units: Δeffect ~ N(slope · Δcause + intercept, scale²)."""

    cause: Name
    effect: Name
    slope: FiniteFloat
    intercept: FiniteFloat = 0.0
    scale: Positive


class RecourseSettings(Section):
    options: int = Field(default=4, ge=1, le=50)
    threshold: float = Field(default=0.5, gt=0, lt=1)
    seed: Seed = 0
    batch_size: int = Field(default=1024, ge=1)

    # None: the classifier's `feature_names_in_`, or else the columns that both tables have.
    features: Names | None = None
    variables: dict[Name, Declaration] = Field(default_factory=dict)
    # Numbers that stand for no value, in every column or by column.
    missing: Codes | dict[Name, Codes] = ()
    module_input: Literal["units", "scaled"] = "units"
    module_output: Literal["probability", "logit"] = "probability"

    fixed: Names = ()
    increasing: Names = ()
    decreasing: Names = ()
    ranges: dict[Name, tuple[Level | None, Level | None]] = Field(default_factory=dict)
    forbidden: dict[Name, Annotated[tuple[Level, ...], BeforeValidator(as_list)]] = Field(
        default_factory=dict
    )
    disliked: dict[Name, Weights] = Field(default_factory=dict)
    rules: Annotated[tuple[str, ...], BeforeValidator(as_list), Field(max_length=100)] = ()
    dependence: tuple[Dependence, ...] = ()
    # With an SCM: features that cannot be acted on but follow their causes, and the bound ε.
    indirect: Names = ()
    eps: Eps = 1e-3

    proximity_weight: float = Field(default=1.0, ge=0, allow_inf_nan=False)
    bandwidth: Positive = 0.7
    # As a share of each feature's range.
    prior_scale: Positive | dict[Name, Positive] = 1.0
    # Each prior variance is InverseGamma(shape, shape · scale²). None holds it at scale².
    variance_shape: Positive | None = 1.0

    # None: three with groups, else one.
    levels: Literal[1, 2, 3] | None = None
    # A number of k-means clusters, or the columns whose values make the groups.
    groups: Annotated[StrictInt, Field(ge=2, le=100)] | Names | None = None
    level_rows: int = Field(default=200, ge=10, le=100_000)

    sampler: Literal["auto", "hmc", "metropolis", "nuts"] = "auto"
    chains: int = Field(default=4, ge=2, le=64)
    warmup: int = Field(default=60, ge=20, le=100_000)
    draws: int = Field(default=150, ge=8, le=100_000)
    # None: more for more numbers, and for rules or dependences.
    leapfrog_steps: int | None = Field(default=None, ge=1, le=1024)

    @property
    def level_count(self) -> int:
        return self.levels or (3 if self.groups else 1)

    @model_validator(mode="after")
    def _check(self) -> Self:
        for name in set(self.increasing) & set(self.decreasing):
            raise ValueError(f"{name!r} is both increasing and decreasing. Make it `fixed`")
        for name in set(self.fixed) & set(self.indirect):
            raise ValueError(f"{name!r} is both fixed and indirect. Choose one")
        if self.levels == 3 and not self.groups:
            raise ValueError("three levels need `groups`: columns, or a number of clusters")
        effects = [link.effect for link in self.dependence]
        for place, link in enumerate(self.dependence):
            if link.cause in effects[place:] or link.effect in effects[:place]:
                raise ValueError(
                    f"the dependence of {link.effect!r} on {link.cause!r} is out of order. List "
                    "causes before their effects, with one cause for each effect and no cycle"
                )
            if link.effect in self.fixed:
                raise ValueError(f"{link.effect!r} is fixed, yet depends on {link.cause!r}")
        return self
