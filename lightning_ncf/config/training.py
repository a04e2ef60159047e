"""How each stage is trained, and on what."""

from typing import Literal

from pydantic import Field

from lightning_ncf.config.base import Section


class StageConfig(Section):
    steps: int = Field(ge=0)
    batch_size: int = Field(default=64, ge=1)
    optimiser: Literal["adamw", "muon"] = "adamw"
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
    precision: Literal["auto", "32", "bf16", "fp16", 32] = "auto"
    accumulate_grad_batches: int = Field(default=1, ge=1, le=4096)
    compile: bool = False
    checkpoint_every: int = Field(default=500, ge=1)
    checkpoint_minutes: float = Field(default=10, gt=0)
    keep_checkpoints: int = Field(default=3, ge=2)
    progress: bool = True

    @property
    def ranks(self) -> int:
        return self.devices * self.num_nodes
