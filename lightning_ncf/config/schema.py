"""The config of a run."""

from typing import Any, Self

from pydantic import Field, model_validator

from lightning_ncf.config.base import Section, Seed
from lightning_ncf.config.data import PATH_KEYS, DataConfig
from lightning_ncf.config.evaluation import EvaluationConfig
from lightning_ncf.config.images import FineTuningConfig, ImageModelConfig, PredictorConfig
from lightning_ncf.config.queries import Name
from lightning_ncf.config.tracking import LoggingConfig, WandbConfig
from lightning_ncf.config.training import Stages, TrainerConfig
from lightning_ncf.config.variables import Declaration, MechanismConfig

# Sections whose defaults differ by place. What the user gives is merged over these.
_DEFAULTS: dict[str, Any] = {
    "guide": {"architecture": "plain"},
    "stages": {
        "attributes": {
            "steps": 3000,
            "batch_size": 512,
            "learning_rate": 5e-3,
            "weight_decay": 0.0,
            "schedule": "constant",
            "ema": 0.98,
            "validate_every": 40,
        },
        "image": {"steps": 12_000},
        "guide": {"steps": 10_000, "weight_decay": 0.05},
        "fine_tuning": {"steps": 0, "batch_size": 32, "learning_rate": 2e-4},
        "judge": {"steps": 8000, "weight_decay": 0.05},
    },
}


def merged(base: Any, changes: Any) -> Any:
    """`changes` laid over `base`, section by section."""
    if not (isinstance(base, dict) and isinstance(changes, dict)):
        return changes
    return base | {key: merged(base.get(key), value) for key, value in changes.items()}


class Config(Section):
    # Edges such as "a -> b", pairs, or a file. Once loaded, always pairs and lone names.
    graph: str | tuple[str | tuple[str, str], ...]
    data: DataConfig = DataConfig()
    variables: dict[Name, Declaration] = Field(default_factory=dict)
    mechanisms: MechanismConfig = MechanismConfig()
    image: ImageModelConfig = ImageModelConfig()
    judge: PredictorConfig = PredictorConfig()
    guide: PredictorConfig
    fine_tuning: FineTuningConfig = FineTuningConfig()
    stages: Stages
    trainer: TrainerConfig = TrainerConfig()
    evaluation: EvaluationConfig = EvaluationConfig()
    wandb: WandbConfig = WandbConfig()
    logging: LoggingConfig = LoggingConfig()
    seed: Seed = 0

    @model_validator(mode="before")
    @classmethod
    def _fill(cls, raw: Any) -> Any:
        return merged(_DEFAULTS, raw)

    @model_validator(mode="after")
    def _check(self) -> Self:
        if self.guide.architecture == self.judge.architecture:
            raise ValueError("the guide and the judge must have different architectures")
        if 0 in (self.stages.attributes.steps, self.stages.image.steps, self.stages.judge.steps):
            raise ValueError("only the stages guide and fine_tuning can have 0 steps")
        if self.stages.fine_tuning.steps and not self.stages.guide.steps:
            raise ValueError("fine-tuning needs the guide: set stages.guide.steps above 0")
        return self

    def without_paths(self) -> dict[str, Any]:
        """As plain data for reports and dashboards, which get shared."""
        return self.model_dump(mode="json", exclude={"data": set(PATH_KEYS)})
