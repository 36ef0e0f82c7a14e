"""Filter-VAE's training time."""

from collections.abc import Iterator
from functools import partial

import torch
from torch import Tensor
from torch.nn import functional

import robustsign
from benchmarks.common import Row, Setup, benchmark
from robustsign.config.training import EncoderSettings, SpeedSettings
from robustsign.data.training_set import TrainingSet
from robustsign.training.acceleration import accelerated
from robustsign.training.encoders.filter_vae import FilterVae
from robustsign.training.encoders.filters import kl_to_prior
from robustsign.training.loop import train

_PEER_STEPS = 800
_PEER_RATES = (1e-4, 1e-3)  # the paper's, and a faster one; the peer gets the better
_OUR_BUDGETS = (200, 300, 400, 500, 600, 800, 1200)


def _data(setup: Setup) -> TrainingSet:
    return TrainingSet(robustsign.load_dataset(setup.run / "dataset"), 64, torch.device(setup.device))


def _fresh(data: TrainingSet, settings: EncoderSettings) -> FilterVae:
    torch.manual_seed(0)
    return FilterVae(data, settings, 0).to(data.device)


def _validation_loss(vae: FilterVae) -> float:
    """Squared error plus KL. Errors are taken at 32 px, at which our decoder draws, and scaled to 64 px."""

    def losses(images: Tensor) -> Tensor:
        means, log_variances = vae.encoder.posterior(images)
        drawn = functional.adaptive_avg_pool2d(
            vae.decoder(means + torch.randn_like(means) * (log_variances / 2).exp()), 32
        )
        return 4 * (drawn - functional.avg_pool2d(images, 2)).square().sum((1, 2, 3)) + kl_to_prior(
            means, log_variances
        ).sum(1)

    return vae.data.val.surveyed(losses).mean().item()


def _plain_loop(data: TrainingSet, rate: float) -> FilterVae:
    """The paper's encoder and decoder under our objective, with plain Adam at a constant rate."""
    vae = _fresh(data, EncoderSettings(decoder="convolutional"))
    optimiser = torch.optim.Adam(vae.parameters(), rate, (0.9, 0.99))
    for step in range(_PEER_STEPS):
        optimiser.zero_grad()
        vae.loss(step / _PEER_STEPS).backward()
        optimiser.step()
    return vae


def _our_loop(data: TrainingSet, steps: int, speed: SpeedSettings) -> FilterVae:
    vae = _fresh(data, settings := EncoderSettings(steps=steps))
    vae.encoder.to(memory_format=torch.channels_last)
    with accelerated(vae, speed):
        train("filter-vae", vae, settings, 0)
    return vae


@benchmark("training")
def against_plain_loop(setup: Setup) -> Iterator[Row]:
    """Our time is that of the shortest whole schedule that ends at or under the peer's validation loss."""
    data = _data(setup)
    runs = [setup.timed(partial(_plain_loop, data, rate)) for rate in _PEER_RATES]
    goal, peer = min((_validation_loss(vae), seconds) for seconds, vae in runs)
    for steps in _OUR_BUDGETS:
        seconds, vae = setup.timed(partial(_our_loop, data, steps, SpeedSettings()))
        if (loss := _validation_loss(vae)) <= goal:
            break
    outcome = f"loss {loss:.0f} after {steps} steps, theirs {goal:.0f} after {_PEER_STEPS}"
    yield Row("Filter-VAE training to one validation loss", outcome, loss <= goal, seconds, peer, "plain loop", 3)


@benchmark("gpu-training")
def speed_settings(setup: Setup) -> Iterator[Row]:
    if not setup.device.startswith("cuda"):
        yield Row("Mixed precision and torch.compile", "not measured: no GPU")
        return
    data = _data(setup)
    plain, vae = setup.timed(partial(_our_loop, data, 2000, SpeedSettings()), repeats=2)
    expected = _validation_loss(vae)
    for name in ("mixed_precision", "compile"):
        seconds, vae = setup.timed(partial(_our_loop, data, 2000, SpeedSettings(**{name: True})), repeats=2)
        loss = _validation_loss(vae)
        outcome = f"validation loss {loss:.0f}, against {expected:.0f}"
        yield Row(
            f"Filter-VAE, 2,000 steps with `speed.{name}`", outcome, loss < 1.5 * expected, seconds, plain, "float32"
        )
