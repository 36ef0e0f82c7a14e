"""Runs a user's detector in any format: the original, a copy with gradients, and both for smaller windows."""

from collections.abc import Callable, Mapping, Sequence
from contextlib import nullcontext
from dataclasses import dataclass, replace
from functools import cache, cached_property, partial
from typing import Any

import torch
from torch import Tensor, nn

from robustsign.attacks.detectors.boxes import Candidates
from robustsign.attacks.detectors.detector import Network, Size
from robustsign.attacks.pixels import round_to_8_bits
from robustsign.core.errors import ModelError, first_line
from robustsign.core.precision import use_full_precision
from robustsign.models.detectors.layout import DetectorLayout
from robustsign.models.detectors.outputs import check_boxes
from robustsign.models.formats.adapters import probe_images
from robustsign.models.formats.graph_copies import GraphFile, UnconvertibleError
from robustsign.models.formats.preprocessing import Preprocessing
from robustsign.models.formats.supplied import Supplied

_CONFIDENT = 0.25  # the score from which a box must lie in its frame
_COMPARED_SCORES = 20
# By how much the logarithms of a copy's highest scores may differ on average.
_CLOSE = 0.02
_AFTER_ROUNDING = 0.5


@dataclass(frozen=True, eq=False)
class Decoded:
    """Preprocessing, then the network, then its layout."""

    network: Callable[[Tensor], Any]
    preprocessing: Preprocessing
    layout: DetectorLayout
    probe: Tensor  # one frame of the size that the network takes
    fixed_batch: int | None = None

    def __call__(self, frames: Tensor) -> list[Candidates]:
        proposed = self._in_batches(frames) if len(frames) > 1 and self._takes_batches else self._each_alone(frames)
        # A network that picks its own boxes may have given none for the probe, so that they went unchecked.
        if not (self.layout.needs_nms or frames.requires_grad):
            check_boxes(proposed, (frames.shape[2], frames.shape[3]), _CONFIDENT)
        return proposed

    def _each_alone(self, frames: Tensor) -> list[Candidates]:
        return [self._run([one])[0] for one in self.preprocessing(frames)]

    def _in_batches(self, frames: Tensor) -> list[Candidates]:
        batches = self.preprocessing(frames).split(self.fixed_batch or len(frames))
        return [candidates for batch in batches for candidates in self._run(batch.unbind())]

    def _run(self, inputs: Sequence[Tensor]) -> list[Candidates]:
        height, width = inputs[0].shape[:2] if self.preprocessing.layout == "nhwc" else inputs[0].shape[1:]
        return self.layout(run_batch(self.network, inputs, self.fixed_batch), (height, width))[: len(inputs)]

    @cached_property
    def _takes_batches(self) -> bool:
        """Return whether dull and harsh frames get together what each gets alone, up to rounding.

        This takes several passes, so it is found out only when several frames come.
        """
        if self.fixed_batch == 1:
            return False
        frames = round_to_8_bits(torch.cat([0.3 * self.probe + 0.1, (self.probe > 0.5).float(), self.probe]))
        devices = [frames.device] if frames.is_cuda else []
        # An attack may be under way. It must lose no random numbers, and its repair of gradients must see nothing.
        with torch.no_grad(), torch.random.fork_rng(devices), torch._C.DisableTorchFunction():
            try:
                pairs = list(zip(self._in_batches(frames), self._each_alone(frames), strict=True))
            except Exception:  # a network that takes one frame only may refuse more in any way
                return False
        shows_anything = any(len(alone.boxes) for _, alone in pairs)
        return shows_anything and all(_same_candidates(*pair) for pair in pairs)


def _same_candidates(one: Candidates, other: Candidates) -> bool:
    return (
        one.scores.shape == other.scores.shape
        and torch.allclose(one.scores, other.scores, rtol=1e-3, atol=1e-6)
        and torch.allclose(one.boxes, other.boxes, rtol=0, atol=0.01)
    )


def run_batch(network: Callable[[Tensor], Any], inputs: Sequence[Tensor], fixed_batch: int | None) -> Any:
    """Run the network once on these preprocessed frames. A fixed batch is filled up with copies of the first."""
    copies = [inputs[0]] * (fixed_batch - len(inputs)) if fixed_batch else []
    use_full_precision()
    return network(torch.cat([one[None] for one in (*inputs, *copies)]))


def with_gradients(supplied: Supplied, original: Decoded, size: Size | None) -> Network:
    """Pair the original with a copy that has gradients. If no copy scores as it does, add a note that says why."""
    try:
        return Network(original, _copy(supplied, original), size, supplied.may_be_random)
    except Exception as error:  # converters raise all kinds
        cause = str(error) if isinstance(error, UnconvertibleError | ModelError) else first_line(error)
        supplied.notes.append(f"has no gradients: {cause}. It gets only the threats that need none.")
        return Network(original, None, size, supplied.may_be_random)


def _copy(supplied: Supplied, original: Decoded) -> Decoded:
    if isinstance(original.network, nn.Module):
        network = original.layout.for_gradients(original.network)
        return original if network is original.network else replace(original, network=network)
    if not isinstance(supplied, GraphFile):
        raise UnconvertibleError("it is a black box")
    # With every box, the probe has some to compare, and an attack sees the rivals that NMS would bring forward.
    with supplied.with_every_box() as file:
        assert isinstance(file, GraphFile)
        graphs = {output: file.to_torch(output).to(original.probe.device) for output in original.layout.outputs}
    copy = replace(original, network=partial(_outputs_of, graphs))
    _check_copy(copy, replace(original, network=file.network), _AFTER_ROUNDING if file.reduced_precision else _CLOSE)
    return copy


def _outputs_of(graphs: Mapping[str, nn.Module], inputs: Tensor) -> dict[str, Tensor]:
    inputs = inputs.contiguous(memory_format=torch.channels_last)  # in which convolutions are fastest
    return {output: graph(inputs) for output, graph in graphs.items()}


@torch.no_grad()
def _check_copy(copy: Decoded, original: Decoded, tolerance: float) -> None:
    """Compare the two on the first probe image on which the original has boxes."""
    for probe in probe_images((original.probe.shape[2], original.probe.shape[3])).to(original.probe.device).split(1):
        expected = _highest_scores(original, probe)
        if expected.any():
            errors = (_highest_scores(copy, probe) + 1e-4).log() - (expected + 1e-4).log()
            if errors.abs().mean() <= tolerance:
                return
            raise UnconvertibleError("its copy in torch scores otherwise than the file")
    if len(original(probe)[0].boxes) and not _highest_scores(copy, probe).any():  # both score every box as 0
        return
    raise UnconvertibleError("it gives no box on probe images, so its copy in torch could not be checked")


def _highest_scores(decoded: Decoded, frame: Tensor) -> Tensor:
    """Return them in order, as a network that picks its best boxes may list them otherwise. Zeros fill up."""
    scores = decoded(frame)[0].scores.amax(1)
    return torch.cat([scores, scores.new_zeros(_COMPARED_SCORES)]).topk(_COMPARED_SCORES).values


def smaller_networks(
    supplied: Supplied, original: Decoded, size: Size, has_gradients: bool
) -> Callable[[int], Network | None] | None:
    """Return a function from the side of a square input to the network for it. Return None if there is none."""
    layout = original.layout
    shrunk_to = supplied.shrinker(size, original.preprocessing.layout)
    if not layout.runs_on_windows or not (shrunk_to or isinstance(supplied.network, nn.Module)):
        return None

    def network(side: int, in_batches: bool) -> Network | None:
        probe = probe_images((side, side))[:1].to(original.probe.device)
        try:
            with shrunk_to(side, in_batches) if shrunk_to else nullcontext(supplied) as small:
                for_window = small.network if shrunk_to else layout.for_window(small.network, side)
                decoded = replace(original, network=for_window, probe=probe, fixed_batch=small.fixed_batch)
                decoded(probe)
                return Network(decoded, _copy(small, decoded) if has_gradients else None, (side, side))
        except Exception:  # a graph may fail at this side in any way, and it would only have guided a search
            return None

    return cache(lambda side: network(side, in_batches=True) or network(side, in_batches=False))
