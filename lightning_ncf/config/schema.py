"""The config of a run."""

from typing import Annotated, Any, Literal, Self

from pydantic import BeforeValidator, Field, model_validator

from lightning_ncf.config.base import Section
from lightning_ncf.config.images import FineTuningConfig, ImageModelConfig, PredictorConfig
from lightning_ncf.config.queries import Eps, Method, Name, SolverSettings, as_list
from lightning_ncf.config.variables import Declaration, MechanismConfig

Targets = Literal["uniform", "data", "distant"]
Share = Annotated[float, Field(gt=0, le=0.5)]
Seed = Annotated[int, Field(ge=0, lt=2**63)]
Many = BeforeValidator(as_list)
PATH_KEYS = ("table", "test_table", "root", "mnist")


class DataConfig(Section):
    source: Literal["table", "morphomnist", "toy1", "toy2", "toy3", "toy4"] = "table"
    table: str | None = None
    test_table: str | None = None
    root: str | None = None
    mnist: str | None = None
    image_column: str | None = None
    validation_share: Share = 0.15
    test_share: Share = 0.15
    seed: Seed = 0


class StageConfig(Section):
    steps: int = Field(ge=0)
    batch_size: int = Field(default=64, ge=1)
    learning_rate: float = Field(default=3e-3, gt=0, le=10)
    weight_decay: float = Field(default=0.01, ge=0, le=10)
    schedule: Literal["cosine", "constant"] = "cosine"
    ema: float = Field(default=0.99, ge=0, lt=1)
    clip_norm: float = Field(default=1.0, gt=0)
    skip_norm: float = Field(default=1e4, gt=0)
    validate_every: int = Field(default=1000, ge=1)


class Stages(Section):
    attributes: StageConfig
    image: StageConfig
    guide: StageConfig
    fine_tuning: StageConfig
    judge: StageConfig


class TrainerConfig(Section):
    max_steps: int | None = Field(default=None, ge=1)
    accelerator: Literal["auto", "cpu", "cuda"] = "auto"
    devices: int = Field(default=1, ge=1)
    num_nodes: int = Field(default=1, ge=1)
    precision: Literal["auto", "32", "bf16", 32] = "auto"
    compile: bool = False
    checkpoint_every: int = Field(default=500, ge=1)
    progress: bool = True


class EvaluationConfig(SolverSettings):
    # Each entry is one query: a variable, or several that change together.
    change: Annotated[tuple[Annotated[tuple[str, ...], Many], ...], Many] = ()
    eps: Annotated[tuple[Eps, ...], Many, Field(min_length=1)] = (1e-3,)
    targets: Annotated[tuple[Targets, ...], Many, Field(min_length=1)] = ("uniform",)
    methods: Annotated[tuple[Method, ...], Many] = ("do", "natural")
    max_rows: int = Field(default=10_000, ge=1)
    costly_rows: int = Field(default=2000, ge=0)
    batch_size: int = Field(default=10_000, ge=1)
    every: int = Field(default=2000, ge=0)

    @model_validator(mode="after")
    def _check(self) -> Self:
        if not {"do", "natural"} <= set(self.methods):
            raise ValueError("`methods` must include do and natural")
        if not all(self.change):
            raise ValueError("each entry of `change` must name a variable")
        return self


class WandbConfig(Section):
    mode: Literal["offline", "online", "disabled"] = "offline"
    project: str = Field(default="lightning-ncf", pattern=r"^[^/\\#?%:]{1,128}$")
    entity: str | None = None
    name: str | None = None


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
