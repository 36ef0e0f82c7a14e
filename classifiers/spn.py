"""A sum-product network over Gaussian leaves, evaluated layer by layer as flat tensors."""

from collections import defaultdict
from collections.abc import Sequence
from math import log, pi
from typing import Any

import torch
from torch import Tensor, nn

# A circuit is a JSON tree of three kinds of node:
#   {"variable": 0, "mean": 0.1, "deviation": 0.2}, {"product": [...]}, {"sum": [...], "weights": [...]}
Node = dict[str, Any]
_NEVER = -1e30  # a log weight of zero that leaves gradients finite


def children(node: Node) -> list[Node]:
    return node.get("product") or node.get("sum") or []


def count_nodes(node: Node) -> int:
    return 1 + sum(map(count_nodes, children(node)))


class _Layer(nn.Module):
    """All sum nodes, or all product nodes, of one height. Row 0 of the values is a zero for padding."""

    inputs: Tensor
    log_weights: Tensor

    def __init__(self, nodes: Sequence[Node], rows: dict[int, int]) -> None:
        super().__init__()
        self.sums = "sum" in nodes[0]
        inputs = [torch.tensor([rows[id(child)] for child in children(node)]) for node in nodes]
        self.register_buffer("inputs", nn.utils.rnn.pad_sequence(inputs, True), persistent=False)
        if self.sums:
            weights = [torch.tensor(node["weights"]).log() for node in nodes]
            padded = nn.utils.rnn.pad_sequence(weights, True, _NEVER)[..., None]
            self.register_buffer("log_weights", padded, persistent=False)

    def forward(self, values: Tensor) -> Tensor:
        gathered = values.index_select(0, self.inputs.flatten()).unflatten(0, self.inputs.shape)
        return (gathered + self.log_weights).logsumexp(1) if self.sums else gathered.sum(1)


class Spn(nn.Module):
    """Scores are log p(latents, class): one circuit per class, weighted by the class's frequency."""

    variables: Tensor
    means: Tensor
    deviations: Tensor
    roots: Tensor
    log_priors: Tensor

    def __init__(self, circuits: Sequence[Node], priors: Sequence[float]) -> None:
        super().__init__()
        self.circuits, self.priors = circuits, priors
        groups: dict[tuple[int, bool], list[Node]] = defaultdict(list)

        def file_by_height(node: Node) -> int:
            height = 1 + max(map(file_by_height, children(node)), default=-1)
            groups[height, "sum" in node].append(node)
            return height

        for circuit in circuits:
            file_by_height(circuit)
        leaves, *layers = (groups[key] for key in sorted(groups))
        rows = {id(node): row for row, node in enumerate((node for group in (leaves, *layers) for node in group), 1)}
        self.layers = nn.ModuleList(_Layer(layer, rows) for layer in layers)
        for name, values in {
            "variables": torch.tensor([leaf["variable"] for leaf in leaves]),
            "means": torch.tensor([[leaf["mean"]] for leaf in leaves]),
            "deviations": torch.tensor([[leaf["deviation"]] for leaf in leaves]),
            "roots": torch.tensor([rows[id(circuit)] for circuit in circuits]),
            "log_priors": torch.tensor(priors).log().clamp(min=_NEVER),
        }.items():
            self.register_buffer(name, values, persistent=False)

    def forward(self, latents: Tensor, observed: Tensor | None = None) -> Tensor:
        """`observed` marks the variables to condition on; the others are marginalised out."""
        distances = (latents.T.index_select(0, self.variables) - self.means) / self.deviations
        values = -0.5 * distances.square() - (self.deviations.log() + 0.5 * log(2 * pi))
        if observed is not None:
            values = values * observed[self.variables, None]
        values = torch.cat([torch.zeros_like(values[:1]), values])
        for layer in self.layers:
            values = torch.cat([values, layer(values)])
        return values.index_select(0, self.roots).T + self.log_priors
