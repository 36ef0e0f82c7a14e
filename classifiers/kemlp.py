"""KEMLP (Gürel et al., 2021): a main network whose vote is checked by rules on auxiliary sensors."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

import torch
from torch import Tensor, nn
from torch.nn import functional

from robustsign.classifiers.cnn import WORKING_SIZE
from robustsign.classifiers.grading import graded_scores
from robustsign.classifiers.layers import conv_block, input_layer, pooled

_ERROR_COST = 20  # how much worse a rule's harmful error is than its harmless one
_SOFTNESS = 4  # the temperature of the soft votes
_TIE_BREAK = 1e-2


@dataclass(frozen=True)
class KnowledgeRule:
    """Permissive: the attribute implies one of `classes`. Preventative: they imply the attribute."""

    attribute: str
    view: Literal["border", "content"]
    kind: Literal["permissive", "preventative"]
    classes: Sequence[int]


class MainSensor(nn.Module):
    """The multi-scale network of the KEMLP paper, whose width is 32.

    With `original_layers` it has the authors' ReLU after the stem, and their dropout of 0.5 in all hidden layers.
    """

    def __init__(self, classes: int, width: int, original_layers: bool = False, normalised: bool = False) -> None:
        super().__init__()
        first = input_layer(WORKING_SIZE, normalised)
        self.stem = nn.Sequential(first, nn.Conv2d(3, 3, 1), *([nn.ReLU()] if original_layers else []))
        self.stages = nn.ModuleList(
            nn.Sequential(
                conv_block(inputs, outputs, kernel),
                conv_block(outputs, outputs, kernel),
                nn.MaxPool2d(2),
                nn.Dropout(0.5 if original_layers else 0.1),
            )
            for inputs, outputs, kernel in ((3, width, 5), (width, 2 * width, 3), (2 * width, 4 * width, 3))
        )
        features = width * (16**2 + 2 * 8**2 + 4 * 4**2)
        hidden = width**2
        activation = nn.Sequential(nn.ReLU(), nn.Dropout(0.5)) if original_layers else nn.ReLU()
        self.dense = nn.Sequential(
            nn.Linear(features, hidden), activation, nn.Linear(hidden, hidden), activation, nn.Linear(hidden, classes)
        )

    def forward(self, images: Tensor) -> Tensor:
        maps = self.stem(images)
        scales = []
        for stage in self.stages:
            maps = stage(maps)
            scales.append(maps.permute(0, 2, 3, 1).flatten(1))
        return self.dense(torch.cat(scales, 1))


def _detector(outputs: int, width: int) -> nn.Sequential:
    blocks = [conv_block(1, width, 5, 2), conv_block(width, 2 * width, 3, 2), conv_block(2 * width, 2 * width, 3, 2)]
    features = 2 * width * (WORKING_SIZE // 8) ** 2
    return nn.Sequential(
        *blocks, nn.Flatten(), nn.Linear(features, 8 * width), nn.ReLU(), nn.Linear(8 * width, outputs)
    )


class AuxiliarySensors(nn.Module):
    """One binary sensor per rule. Each sees only the sign's border, or only the edges of its content.

    With `segmented`, a small network finds the sign's silhouette in the pixels. Without masks to
    train one on, the sign is taken to fill the middle of the image, as it does in a detector's crop.
    """

    sobel: Tensor
    blur: Tensor
    middle: Tensor
    on_border: Tensor
    costs: Tensor

    def __init__(self, rules: Sequence[KnowledgeRule], width: int, segmented: bool, normalised: bool = False) -> None:
        super().__init__()
        self.centre = input_layer(WORKING_SIZE, normalised)
        self.segmenter = (
            nn.Sequential(
                conv_block(3, 8),
                nn.Conv2d(8, 8, 3, padding=2, dilation=2),
                nn.ReLU(),
                nn.Conv2d(8, 1, 3, padding=2, dilation=2),
            )
            if segmented
            else None
        )
        self.border = _detector(len(rules), width)
        self.content = _detector(len(rules), width)
        slope = torch.outer(torch.tensor([1.0, 2, 1]), torch.tensor([-1.0, 0, 1])) / 12
        offsets = torch.linspace(-1, 1, WORKING_SIZE)
        costs = [(1, _ERROR_COST) if rule.kind == "preventative" else (_ERROR_COST, 1) for rule in rules]
        self.register_buffer("sobel", torch.stack([slope, slope.T])[:, None].repeat(1, 3, 1, 1))
        # The mean of 5×5 pixels, as a matrix, which is many times faster than pooling one channel.
        places = torch.arange(WORKING_SIZE)
        self.register_buffer("blur", ((places[:, None] - places).abs() <= 2) / 5, persistent=False)
        self.register_buffer("middle", (offsets[:, None].hypot(offsets) < 0.55).float())
        self.register_buffer("on_border", torch.tensor([rule.view == "border" for rule in rules]))
        self.register_buffer("costs", torch.tensor(costs).float().T.contiguous())  # of a false alarm, of a miss

    def forward(self, images: Tensor, soft: bool = False) -> Tensor:
        """One logit per rule. `soft` keeps the values and adds gradients through the thresholds."""

        def step(values: Tensor) -> Tensor:
            hard = (values > 0).float()
            smooth = torch.sigmoid(values / _SOFTNESS) if soft else None
            return hard if smooth is None else hard + (smooth - smooth.detach())

        small = self.centre(images)
        slopes = functional.conv2d(small, self.sobel, padding=1).abs()
        strength = slopes[:, :1] + slopes[:, 1:]
        # An edge is a slope above its neighbourhood's, so that dim photos have edges too.
        edges = step(32 * (strength - self.blur @ strength @ self.blur - 0.02))
        if self.segmenter is None:
            border = edges * (1 - self.middle)
            content = edges * self.middle
        else:
            border = step(self.segmenter(small))
            content = edges * -functional.max_pool2d(-border, 3, 1, 1)
        return torch.where(self.on_border, self.border(border), self.content(content))

    def loss(self, images: Tensor, present: Tensor, masks: Tensor | None) -> Tensor:
        """`present` is N×rules: whether each image has each rule's attribute."""
        costs = torch.where(present, self.costs[1], self.costs[0])
        errors = functional.binary_cross_entropy_with_logits(self(images), present.float(), reduction="none")
        loss = (costs * errors).sum() / costs.sum()
        if self.segmenter is None or masks is None:
            return loss
        silhouettes = functional.adaptive_avg_pool2d(masks[:, None].float(), WORKING_SIZE)
        return loss + functional.binary_cross_entropy_with_logits(self.segmenter(self.centre(images)), silhouettes)


class Kemlp(nn.Module):
    """Scores each class by the weighted hard votes of the main network and of the rules that concern it."""

    concerns: Tensor
    preventative: Tensor
    weights: Tensor

    def __init__(
        self,
        classes: int,
        width: int,
        rules: Sequence[KnowledgeRule],
        segmented: bool,
        original_layers: bool = False,
        normalised: bool = False,
    ) -> None:
        super().__init__()
        self.main = MainSensor(classes, width, original_layers, normalised)
        self.sensors = AuxiliarySensors(rules, max(8, width), segmented, normalised)
        self.register_buffer(
            "concerns", torch.tensor([[c in rule.classes for c in range(classes)] for rule in rules]).float()
        )
        self.register_buffer("preventative", torch.tensor([rule.kind == "preventative" for rule in rules]).float())
        self.register_buffer("weights", torch.ones(1 + len(rules)))  # the main vote's, then each rule's

    def combine(self, main_vote: Tensor, fired: Tensor, weights: Tensor) -> Tensor:
        """Return the class scores.

        A permissive rule that fires adds its weight; a preventative one that is off subtracts it.
        """
        return weights[0] * main_vote + ((fired - self.preventative) * weights[1:]) @ self.concerns

    def forward(self, images: Tensor) -> Tensor:
        images = pooled(images, WORKING_SIZE)  # once, for both parts
        return self._by_hard_votes(self.main(images), self.sensors(images))

    def soft(self, images: Tensor) -> Tensor:
        """The whole pipeline on soft votes, for attacks."""
        images = pooled(images, WORKING_SIZE)
        return self._by_soft_votes(self.main(images), self.sensors(images, soft=True))

    def graded(self, images: Tensor) -> Tensor:
        """The answers of the hard votes, with a lead that shrinks as the soft votes turn against them."""
        images = pooled(images, WORKING_SIZE)
        main = self.main(images)
        sensed = self.sensors(images)
        return graded_scores(self._by_hard_votes(main, sensed), self._by_soft_votes(main, sensed))

    def _by_hard_votes(self, main: Tensor, sensed: Tensor) -> Tensor:
        vote = (main == main.amax(1, keepdim=True)).float()
        return self.combine(vote, (sensed > 0).float(), self.weights) + _TIE_BREAK * (main / _SOFTNESS).softmax(1)

    def _by_soft_votes(self, main: Tensor, sensed: Tensor) -> Tensor:
        return self.combine((main / _SOFTNESS).softmax(1), torch.sigmoid(sensed / _SOFTNESS), self.weights)

    def soft_rules(self, images: Tensor) -> Tensor:
        """The scores of the rules alone, on soft votes and with equal weights, for training the sensors on attacks."""
        return (torch.sigmoid(self.sensors(images, soft=True) / _SOFTNESS) - self.preventative) @ self.concerns

    def fit_weights(self, main_votes: Tensor, fired: Tensor, labels: Tensor, distrust: float) -> None:
        """Fit by likelihood on held-out votes, a share `distrust` of the main ones made random."""
        classes = self.concerns.shape[1]
        copies = 4
        main_votes = main_votes.repeat(copies)
        fired = fired.repeat(copies, 1)
        labels = labels.repeat(copies)
        randomised = torch.rand(len(labels), device=labels.device) < distrust
        votes = functional.one_hot(torch.where(randomised, torch.randint_like(labels, classes), main_votes), classes)
        weights = torch.ones_like(self.weights, requires_grad=True)
        optimiser = torch.optim.Adam([weights], 0.05)
        for _ in range(200):
            optimiser.zero_grad()
            functional.cross_entropy(self.combine(votes.float(), fired, weights), labels).backward()
            optimiser.step()
            weights.data.clamp_(min=0)
        self.weights.copy_(weights.detach())
