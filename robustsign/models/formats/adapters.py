"""Gives a user's network the calling convention of a target: any number of images in, one row of scores each out."""

from collections.abc import Callable, Collection
from dataclasses import dataclass, replace
from typing import Any

import torch
from torch import Tensor, nn

from robustsign.attacks.pixels import round_to_8_bits
from robustsign.attacks.target import as_logits
from robustsign.core.errors import ModelError, ServerError, first_line
from robustsign.core.precision import use_full_precision
from robustsign.models.formats.outputs import choose_output, possible_scores, two_classes
from robustsign.models.formats.preprocessing import Preprocessing

_PROBE_IMAGES = 6
_ZOOMS = 2


@dataclass(frozen=True, eq=False)
class Adapted:
    """Preprocessing, then the network, in batches of the size and memory order that it accepts."""

    network: Callable[[Tensor], Any]
    preprocessing: Preprocessing
    contiguous: bool = False
    fixed_batch: int | None = None
    one_at_a_time: bool = False  # a fixed batch is then filled with copies of the one image
    output: str = "0"
    gives_probability: bool = False  # where the output is a single number

    @property
    def traceable(self) -> bool:
        """Return whether one trace of torch operations holds for a whole batch of other images."""
        return not self.fixed_batch and not self.one_at_a_time and self.preprocessing.equalise == "none"

    def __call__(self, images: Tensor) -> Tensor:
        scores = self.outputs(self.preprocessing(images))[self.output]
        return two_classes(scores, self.gives_probability) if scores.shape[1] == 1 else scores

    def outputs(self, inputs: Tensor) -> dict[str, Tensor]:
        """Return all outputs that could be scores, for inputs that are already preprocessed."""
        inputs = inputs.contiguous() if self.contiguous else inputs
        length = 1 if self.one_at_a_time else self.fixed_batch
        if length is None or (self.fixed_batch == 1 and getattr(self.network, "splits_batches", False)):
            return self._run(inputs)
        parts = [self._run(inputs[start : start + length]) for start in range(0, len(inputs), length)]
        return {name: torch.cat([part[name] for part in parts]) for name in parts[0]}

    def _run(self, inputs: Tensor) -> dict[str, Tensor]:
        count = len(inputs)
        if self.fixed_batch and count < self.fixed_batch:
            found = self._run(torch.cat([inputs, inputs[[0] * (self.fixed_batch - count)]]))
            return {name: scores[:count] for name, scores in found.items()}
        use_full_precision()
        result = self.network(inputs.clone() if self.one_at_a_time or self.fixed_batch else inputs)
        use_full_precision()  # the network may have changed it for all that follows
        return possible_scores(result, count)


@torch.no_grad()
def adapt(
    network: Callable[[Tensor], Any], preprocessing: Preprocessing, probe: Tensor, fixed_batch: int | None = None
) -> Adapted:
    """Return the fastest wrapping in which the network scores the probe, and a single image."""
    failure = Exception()
    shape = "×".join(map(str, preprocessing(probe).shape[1:]))
    wrappings = [(True, fixed_batch)] if fixed_batch else [(False, None), (True, None), (True, 1), (True, 2)]
    for contiguous, batch in wrappings:
        adapted = Adapted(network, preprocessing, contiguous, batch)
        try:
            adapted.outputs(preprocessing(probe))
            adapted.outputs(preprocessing(probe[:1]))
        except Exception as error:  # a user's code may raise anything
            failure = error
        else:
            return adapted
    if isinstance(failure, ModelError | ServerError):
        raise failure
    advice = "Check --image-size and --layout" + ("" if probe.device.type == "cpu" else ", or try --device cpu")
    raise ModelError(f"The model failed on inputs of {shape} ({first_line(failure)}). {advice}.") from failure


@torch.no_grad()
def with_output(
    adapted: Adapted, probe: Tensor, wanted: str | None, classes: Collection[int]
) -> tuple[Adapted, bool, list[str]]:
    """Choose the output with the scores.

    Return the model that reads it, whether other outputs could have been the scores, and notes on what was assumed.
    """
    found = adapted.outputs(adapted.preprocessing(probe))
    name, reason = choose_output(found, wanted, classes)
    adapted = replace(adapted, output=name)
    notes = []
    if reason:
        notes.append(
            f"has the outputs {', '.join(found)}. '{name}' is taken for its scores, because {reason}. "
            "--model-output names another."
        )
    if found[name].shape[1] == 1:
        # Far outside its usual inputs, only a sigmoid keeps a score within 0..1.
        inputs = adapted.preprocessing(probe)
        scores = torch.cat([adapted.outputs(gain * inputs)[name] for gain in (1, 50, -50)]).nan_to_num()
        adapted = replace(adapted, gives_probability=bool(0 <= scores.min() <= scores.max() <= 1))
        kind = "probability: above 0.5" if adapted.gives_probability else "logit: above 0"
        notes.append(f"gives one number, which is read as a {kind} it answers with its class 1, otherwise class 0.")
    return adapted, len(found) > 1, notes


@torch.no_grad()
def depends_on_batch(adapted: Adapted, probe: Tensor) -> bool:
    """Return whether the same images score otherwise between dull and harsh neighbours.

    The size of the batch stays the same, so that rounding does too.
    """

    def scores(images: Tensor, neighbours: Tensor) -> Tensor:
        with torch.random.fork_rng([probe.device] if probe.is_cuda else []):
            torch.manual_seed(0)
            batch = round_to_8_bits(torch.cat([neighbours[:1], images, neighbours[1:]]))
            return as_logits(adapted(batch)[1 : 1 + len(images)]).nan_to_num()

    if adapted.fixed_batch == 1:
        return False
    images = torch.cat([0.3 * probe + 0.1, 0.6 * probe + 0.2])
    dull = torch.full_like(probe[:4], 0.25)
    harsh = (probe[:4] > 0.3).float()
    harsh[0, :, ::2] = 0
    among_dull = scores(images, dull)
    if len(among_dull.unique()) <= 2:  # mere answers show a change only where they are about to tip
        images = _across_a_boundary(lambda some: scores(some, dull).argmax(1), images)
        among_dull = scores(images, dull)
    differs = agreement(scores(images, harsh), among_dull, tolerance=1e-4) < 1
    # Scores that differ even between the same neighbours are random, which the attacks report.
    return differs and agreement(scores(images, dull), among_dull, tolerance=1e-4) == 1


def _across_a_boundary(answers: Callable[[Tensor], Tensor], images: Tensor) -> Tensor:
    """Return nearly equal images that do not all get the same answer, if any can be found."""
    tints = torch.cartesian_prod(*[images.new_tensor([0.4, 1])] * 3)[..., None, None]
    images = torch.cat([images, *(tints * image for image in images[-3:])])
    for _ in range(_ZOOMS):
        changes = answers(images).diff().nonzero()
        if not len(changes):
            break
        start, end = images[changes[0, 0] : changes[0, 0] + 2]
        images = torch.lerp(start, end, torch.linspace(0, 1, 12, device=images.device)[:, None, None, None])
    return images


def probe_images(size: tuple[int, int]) -> Tensor:
    """Return fixed, blotchy images. Plain noise looks the same to many networks."""
    generator = torch.Generator().manual_seed(0)
    blotches = nn.functional.interpolate(torch.rand(_PROBE_IMAGES, 3, 5, 5, generator=generator), size, mode="bilinear")
    return round_to_8_bits(blotches + 0.05 * torch.randn(blotches.shape, generator=generator))


def agreement(found: Tensor, expected: Tensor, tolerance: float = 1e-3) -> float:
    """Return the share of images on which two sets of scores match, up to rounding."""
    return (relative_error(found, expected) <= tolerance).float().mean().item()


def relative_error(found: Tensor, expected: Tensor) -> Tensor:
    """Return each image's largest error, as a share of its largest score."""
    return (found - expected).abs().amax(1) / expected.abs().amax(1).clamp(min=1e-30)
