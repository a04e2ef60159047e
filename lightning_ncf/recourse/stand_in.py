"""A small network that imitates a classifier with no gradient, for fitting the levels only.

Equation 13 feeds the classifier mixtures of categories, which no pipeline takes.
"""

import torch
from torch import Tensor, nn

from lightning_ncf.config.recourse import RecourseSettings
from lightning_ncf.recourse.classifiers import Classifier, ModuleClassifier
from lightning_ncf.scm.deep import seeded

_ROWS, _HELD_OUT, _HIDDEN, _STEPS, _BATCH = 20_000, 2_000, 64, 800, 256


@torch.enable_grad()
def fit_stand_in(
    classifier: Classifier, values: Tensor, settings: RecourseSettings
) -> tuple[ModuleClassifier, float]:
    """Also gives the share of held-out rows on which the two decide alike."""
    space = classifier.space
    with seeded(settings.seed, "stand-in"):
        # Training rows with some cells from other rows, since changed rows leave the data.
        own = values[torch.randint(len(values), [_ROWS])]
        other = values.gather(0, torch.randint(len(values), own.shape))
        swapped = torch.rand(own.shape) < torch.rand(_ROWS, 1)
        rows = other.where(swapped & ~space.is_missing(other), own)
        inputs, wanted = space.encode(rows), classifier.probability(rows).float()
        network = nn.Sequential(nn.Linear(space.width, _HIDDEN), nn.SiLU(), nn.Linear(_HIDDEN, 1))
        optimiser = torch.optim.Adam(network.parameters())
        schedule = torch.optim.lr_scheduler.OneCycleLR(optimiser, 0.03, total_steps=_STEPS)
        for batch in torch.randint(_HELD_OUT, _ROWS, [_STEPS, _BATCH]):
            logits = network(inputs[batch])[:, 0]
            optimiser.zero_grad()
            nn.functional.binary_cross_entropy_with_logits(logits, wanted[batch]).backward()
            optimiser.step()
            schedule.step()
    scaled = settings.model_copy(update={"module_input": "scaled", "module_output": "logit"})
    stand_in = ModuleClassifier(network, space, scaled)
    verdicts = stand_in.probability(rows[:_HELD_OUT]) >= settings.threshold
    return stand_in, float((verdicts == (wanted[:_HELD_OUT] >= settings.threshold)).float().mean())
