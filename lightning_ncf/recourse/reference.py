"""The model in Pyro, and Pyro's NUTS on it: slow, and the reference for the batched samplers.

Its factors are the very terms that the batched samplers add up.
"""

from collections.abc import Callable
from typing import Any

import pyro
import pyro.distributions as dist
import torch
from pyro.infer import MCMC, NUTS
from torch import Tensor

from lightning_ncf.recourse.chains import Chains
from lightning_ncf.recourse.hierarchy import Hierarchy, Parameters
from lightning_ncf.recourse.kernels import State, Tuning, draw_codes, metropolis_step
from lightning_ncf.recourse.posterior import Posterior, level_probabilities, within
from lightning_ncf.scm.deep import seeded
from lightning_ncf.scm.randomness import RowRandom

# Each sweep redraws a category with a chance of a quarter.
_SWEEPS_PER_CATEGORY = 6


def levels_model(hierarchy: Hierarchy) -> Parameters:
    """The population, and its groups if it has any. The site is on the real line."""
    anywhere = dist.Normal(torch.zeros(hierarchy.size, device=hierarchy.device), 1.0)
    parameters = hierarchy.unpack(pyro.sample("levels", anywhere.to_event(1).mask(False))[None])
    pyro.deterministic("level_change", parameters.change[0])
    pyro.deterministic("level_shares", hierarchy.shares(parameters)[0])
    pyro.factor("level_prior", (hierarchy.log_prior(parameters) + parameters.log_slope)[0])
    pyro.factor("training_rows", hierarchy.log_likelihood(parameters)[0])
    return parameters


def row_model(posterior: Posterior, hierarchy: Hierarchy | None = None, level: int = 0) -> None:
    """One row. With a hierarchy, the levels are sampled jointly, and the row belongs to `level`."""
    centre, probabilities = None, posterior.level_probabilities[0]
    if hierarchy is not None:
        parameters = levels_model(hierarchy)
        centre = parameters.change[0, level]
        shares = hierarchy.shares(parameters)[0, level].cpu()
        probabilities = level_probabilities(posterior.problem, shares)[0].to(centre)
    # Through Φ, a standard normal is uniform between the bounds.
    standard = dist.Normal(torch.zeros_like(posterior.low[0, 0]), 1.0).to_event(1)
    position = pyro.sample("position", standard)
    change = pyro.deterministic("change", within(position, posterior.low, posterior.width)[0])
    codes = posterior.own
    if codes.shape[-1]:
        codes = pyro.sample("codes", dist.Categorical(probabilities).to_event(1))[None, None]
    pyro.factor("prior", posterior.log_prior(change, centre)[0, 0])
    pyro.factor("accepted_and_near", posterior.log_likelihood(codes)(change)[0, 0])


def _run(
    model: Callable[[], Any], target: Hierarchy | Posterior, seed: int, hook: Callable | None = None
) -> tuple[dict[str, Tensor], Tensor]:
    """One chain's draws, and its step size, acceptance and divergences."""
    settings, kernel, sizes = target.settings, NUTS(model), []

    def after_step(kernel: NUTS, sites: dict[str, Tensor], stage: str, turn: int) -> None:
        sizes.append(kernel.step_size)
        if hook:
            hook(kernel, sites)

    run = MCMC(kernel, settings.draws, settings.warmup, hook_fn=after_step, disable_progbar=True)
    with seeded(seed, "nuts", target.device), torch.enable_grad():
        run.run()
    (report,) = run._diagnostics
    figures = [sizes[-1], report["acceptance rate"], len(report["divergences"])]
    return run.get_samples(), torch.tensor(figures)


def _as_chains(position: list[Tensor], codes: list[Tensor], figures: list[Tensor]) -> Chains:
    step_size, acceptance, divergences = torch.stack(figures).T[:, None]
    draws = (torch.stack(position)[None], torch.stack(codes).short()[None])
    return Chains(*draws, step_size.mean(dim=1), acceptance.mean(dim=1), divergences.sum(dim=1))


def _seeds(random: RowRandom, chains: int) -> list[int]:
    return (random.uniform("seeds", chains)[0] * 2**32).long().tolist()


def nuts_on_levels(hierarchy: Hierarchy, random: RowRandom) -> Chains:
    seeds = _seeds(random, hierarchy.settings.chains)
    runs = [_run(lambda: levels_model(hierarchy), hierarchy, seed) for seed in seeds]
    position = [sites["levels"] for sites, _ in runs]
    return _as_chains(position, [each[:, :0] for each in position], [each for _, each in runs])


def nuts_on_row(posterior: Posterior) -> Chains:
    seeds = _seeds(posterior.problem.random, posterior.settings.chains)
    runs = [_row_chain(posterior, seed) for seed in seeds]
    return _as_chains(*map(list, zip(*runs, strict=True)))


def _row_chain(posterior: Posterior, seed: int) -> tuple[Tensor, Tensor, Tensor]:
    """NUTS moves the numbers. It cannot move levels, so Metropolis steps come between."""
    settings, random = posterior.settings, RowRandom.of(torch.zeros(1), seed)
    history = [draw_codes(posterior, random, 1)]
    tuning = Tuning(*torch.full([4, 1, 1, 1], 0.5, device=posterior.device))

    def model() -> None:
        pyro.condition(row_model, {"codes": history[-1][0, 0]})(posterior)

    @torch.no_grad()
    def move_levels(kernel: NUTS, sites: dict[str, Tensor]) -> None:
        position, codes = sites["position"][None, None], history[-1]
        state = State(position, codes, posterior.given(codes)(position))
        for sweep in range(_SWEEPS_PER_CATEGORY * codes.shape[-1]):
            now = random.at(torch.tensor([len(history)])).fork(str(sweep))
            state = metropolis_step(posterior, state, tuning, now, moves_numbers=False)[0]
        history.append(state.codes)
        kernel.clear_cache()

    has_levels = history[0].shape[-1] > 0
    sites, figures = _run(model, posterior, seed, move_levels if has_levels else None)
    codes = torch.cat(history)[-settings.draws :, 0].expand(settings.draws, -1)
    return sites["position"], codes, figures
