"""The stages of a config, and which changes to it a run can go on with."""

from lightning_ncf.config.data import PATH_KEYS
from lightning_ncf.config.loading import differences
from lightning_ncf.config.schema import Config

# The predictors come first, so that the image stage can be watched.
STAGES = ("attributes", "judge", "guide", "image", "fine_tuning")
NEEDS = {"fine_tuning": ("attributes", "guide", "image")}

# These change how a run is carried out or reported, never what it learns. Data may move, because
# the run's digest tells whether it is the same.
_FREE_KEYS = (
    *("wandb.", "logging.", "evaluation."),
    *("trainer.progress", "trainer.checkpoint_", "trainer.keep_checkpoints"),
    *(f"data.{key}" for key in PATH_KEYS),
)
_LENGTH_KEYS = ("trainer.max_steps", *(f"stages.{stage}.steps" for stage in STAGES))


def planned_steps(config: Config) -> dict[str, int]:
    """The stages that run, in order, each with the most steps that it may take."""
    names = STAGES if config.data.image_column else STAGES[:1]
    steps = {name: getattr(config.stages, name).steps for name in names}
    return {name: config.trainer.max_steps or count for name, count in steps.items() if count}


def refused_changes(old: Config, new: Config) -> list[str]:
    """The differences that make `new` another run, and not the same or a longer one."""
    after = planned_steps(new)
    shorter = [name for name, steps in planned_steps(old).items() if after.get(name, 0) < steps]
    free = _FREE_KEYS + (() if shorter else _LENGTH_KEYS)
    if old.trainer.ranks == new.trainer.ranks:
        free += ("trainer.devices", "trainer.num_nodes")
    found = differences(old.model_dump(mode="json"), new.model_dump(mode="json"))
    changes = [
        f"{key} was {before!r} and is now {now!r}"
        for key, (before, now) in found.items()
        if not key.startswith(free)
    ]
    return changes + [f"that would shorten stage {name}" for name in shorter[:1]]
