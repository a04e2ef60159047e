"""The config of `ncf explain`: the settings of `ncf.explain`, and what surrounds them."""

from collections.abc import Iterable
from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import BeforeValidator, Field, model_validator

from lightning_ncf.config.base import Section, Seed
from lightning_ncf.config.data import Share
from lightning_ncf.config.loading import preset_names, read_settings
from lightning_ncf.config.queries import Name, as_list
from lightning_ncf.config.recourse import Dependence, Names, Positive, RecourseSettings, Weights
from lightning_ncf.config.schema import merged
from lightning_ncf.config.tracking import LoggingConfig, WandbConfig
from lightning_ncf.config.training import StageConfig, TrainerConfig
from lightning_ncf.config.variables import Level
from lightning_ncf.errors import InputError, listing

_PATH_KEYS = ("table", "test_table", "root")
_STAGE = {"steps": 3000, "batch_size": 256, "schedule": "constant", "validate_every": 50}

Cost = Annotated[float, Field(ge=0, allow_inf_nan=False)]
Count = Annotated[int, Field(ge=1)]


class ApplicantsConfig(Section):
    source: str = "table"
    table: str | None = None
    test_table: str | None = None
    root: str | None = None
    label: Name | None = None
    # The label's wanted values. None: true, yes or 1.
    accepted: Annotated[tuple[Level, ...], BeforeValidator(as_list)] | None = None
    ignore: Names = ()
    validation_share: Share = 0.1
    test_share: Share = 0.2
    seed: Seed = 0

    @model_validator(mode="after")
    def _check(self) -> Self:
        if self.source == "table" and self.table is None:
            raise ValueError("set data.table to the file of past cases")
        if self.source != "table" and self.root is None:
            raise ValueError(f"set data.root to the folder with the files of {self.source}")
        if self.source != "table" and self.table is not None:
            raise ValueError(f"{self.source} is read from data.root. For data.table, drop `source`")
        return self


class ClassifierConfig(Section):
    hidden: int = Field(default=200, ge=1, le=16_384)


class ClassifierStages(Section):
    classifier: StageConfig


class SingleTrainerConfig(Section):
    max_steps: Count | None = None
    accelerator: Literal["auto", "cpu", "cuda"] = "auto"
    progress: bool = True

    def full(self) -> TrainerConfig:
        return TrainerConfig(**self.model_dump())


class AuditSettings(Section):
    by: Annotated[Names, Field(max_length=4)] = ()
    # A person's cost: of the cheapest option, or the mean over the options or the accepted draws.
    cost: Literal["cheapest", "options", "posterior"] = "cheapest"
    # The largest difference in mean cost between two groups that still counts as parity.
    cost_threshold: Cost | None = None
    # The most that a person can be asked to spend.
    budget: Cost | None = None


class ExperimentsConfig(Section):
    """The paper's evaluation. An experiment whose list is empty is left out."""

    rows: Count = 1000
    sweep_rows: Count = 100
    clusters: tuple[Annotated[int, Field(ge=2, le=100)], ...] = (3, 6)
    neighbours: tuple[Count, ...] = Field(default=(3, 5, 10, 20), min_length=1)
    prior_scales: tuple[Positive, ...] = (0.01, 0.03, 0.1, 0.3, 1.0)
    proximity_weights: tuple[Positive, ...] = (0.5, 1.0, 3.0, 10.0, 30.0)
    # Each of these is sampled beside the model without it.
    disliked: dict[Name, Weights] = Field(default_factory=dict)
    increasing: Names = ()
    dependence: tuple[Dependence, ...] = ()


class ExplainConfig(RecourseSettings):
    data: ApplicantsConfig
    classifier: ClassifierConfig = ClassifierConfig()
    stages: ClassifierStages
    trainer: SingleTrainerConfig = SingleTrainerConfig()
    audit: AuditSettings = AuditSettings()
    experiments: ExperimentsConfig = ExperimentsConfig()
    wandb: WandbConfig = WandbConfig()
    logging: LoggingConfig = LoggingConfig()

    @model_validator(mode="before")
    @classmethod
    def _fill(cls, raw: Any) -> Any:
        return merged({"stages": {"classifier": _STAGE}}, raw)

    @model_validator(mode="after")
    def _check_run(self) -> Self:
        if self.data.label in (self.features or ()):
            raise ValueError(f"the label {self.data.label!r} cannot be one of the `features`")
        if not self.stages.classifier.steps:
            raise ValueError("stages.classifier.steps must be above 0")
        return self

    def recourse(self, **changes: Any) -> RecourseSettings:
        own = self.model_dump(include=set(RecourseSettings.model_fields))
        return RecourseSettings.parse(own | changes)

    def without_paths(self) -> dict[str, Any]:
        """As plain data for reports and dashboards, which get shared."""
        return self.model_dump(mode="json", exclude={"data": set(_PATH_KEYS)})


def load_explain_config(source: str | Path, overrides: Iterable[str] = ()) -> ExplainConfig:
    raw = read_settings(source, overrides, [f"data.{key}" for key in _PATH_KEYS], "explain")
    if "graph" in raw:
        raise InputError(
            f"{source} has a graph, so it is a config for `ncf train`. To explain through that "
            "graph, train it and pass its run folder as --scm. The presets of `ncf explain` are "
            f"{listing(preset_names('explain'))}."
        )
    return ExplainConfig.parse(raw, f"the config {source}")
