"""Two weak protocols of the literature. They explain published figures, and are always marked unreliable."""

from dataclasses import dataclass, replace
from typing import Self

import torch

from robustsign.attacks.checks import Check
from robustsign.attacks.gradients.ascent import PixelBounds, input_gradient
from robustsign.attacks.target import Scorer
from robustsign.attacks.trial import Trial
from robustsign.threats.noise import Noise, described_noise
from robustsign.threats.registry import register
from robustsign.threats.request import Request
from robustsign.threats.threat import Inputs, Tools


@dataclass(frozen=True)
class IndirectPgd(Noise):
    """PGD on another network than the one under test, which sees only the last iterate."""

    steps: int = 40

    position = 25
    uses_windows = False
    checks = (
        Check(
            "attacks the model itself",
            lambda correct, _: correct,
            "this attack is weak on purpose, so the {images} that it did not break show no robustness",
        ),
    )

    def set_up(self, request: Request, severity: int | None = None) -> Self:
        return replace(super().set_up(request, severity), steps=request.settings.pgd_steps)

    def attack(self, trial: Trial, network: Scorer) -> None:
        rows = trial.survivors()
        if not len(rows):
            return
        bounds = PixelBounds.around(trial, rows, self.severity, self.name)
        point = bounds.start
        for _ in range(self.steps):
            with torch.enable_grad():
                images = (point.round() / 255).requires_grad_()
                loss = trial.goal.cross_entropy(network(images), trial.batch.labels[rows]).sum()
                point = (point + self.severity / 4 * input_gradient(loss, images).sign()).clamp(bounds.low, bounds.high)
        trial.submit(rows, point / 255, self.name)


@dataclass(frozen=True)
class TransferPgd(IndirectPgd):
    transfer_from: str = ""  # identifies the helper model; empty for one that is trained on the spot

    about = described_noise(
        "Crafted noise, made for another model (weak)",
        "Noise of up to {n} of 255 levels that was crafted against a plain CNN, and not against this model.",
        checked_by="linf_worst",
        settings=("pgd_steps",),
        set_by=("eps", "surrogate"),
    )
    inputs = Inputs(helper=True, usual_helper="cnn")

    def set_up(self, request: Request, severity: int | None = None) -> Self:
        return replace(super().set_up(request, severity), transfer_from=request.helper)

    def search(self, trial: Trial, tools: Tools) -> None:
        assert tools.helper
        self.attack(trial, tools.helper)


@dataclass(frozen=True)
class MainNetworkPgd(IndirectPgd):
    about = described_noise(
        "Crafted noise, main network only (weak)",
        "Noise of up to {n} of 255 levels that was crafted against the main network alone, as KEMLP's authors do.",
        checked_by="linf_worst",
        settings=("pgd_steps",),
    )
    needs_gradients = True
    on_frames = None
    why_not_on_frames = "a detector has no main network apart from itself, so pgd_linf is the same"

    def search(self, trial: Trial, tools: Tools) -> None:
        self.attack(trial, trial.target.surrogates[-1])  # KEMLP's main network; any other model has only itself


register(TransferPgd("pgd_transfer"), MainNetworkPgd("pgd_main"))
