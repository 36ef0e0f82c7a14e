"""Restores gradients that a model hides, in the attacker's copy only (Athalye et al., 2018).

The copy computes the model's own values. Only the gradients of its steps are replaced by those of
smooth look-alikes, and its scores are taken from before any final squashing.
"""

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode
from torch.utils._pytree import tree_leaves, tree_map
from torch.utils.weak import WeakIdKeyDictionary

from robustsign.attacks.harness import Trial
from robustsign.attacks.target import Scorer, decide

_ROUNDING = {"round", "floor", "ceil", "trunc", "fix"}
_SIGNS = {"sign", "sgn"}
_GATES = {"sigmoid": 0.5, "tanh": 1.0}  # with each one's amplitude
_COMPARISONS = {"gt": 1, "ge": 1, "greater": 1, "greater_equal": 1, "lt": -1, "le": -1, "less": -1, "less_equal": -1}
_CASTS = {"to", "to_copy", "type", "type_as", "byte", "char", "short", "int", "long"}
_SQUASHING = {"softmax", "log_softmax", "sigmoid", "tanh"}
_ORDER_KEEPING = _ROUNDING | _CASTS | {"log", "exp", "clone", "float", "double", "clamp", "clip"}
_RESHAPING = {"cat", "getitem", "flatten", "reshape", "view", "permute", "squeeze", "unsqueeze", "contiguous"}
_ARITHMETIC = _RESHAPING | {"add", "radd", "sub", "rsub", "mul", "rmul", "div", "truediv", "sum", "neg", "clamp"}
_LEAVING_TORCH = {"numpy", "array", "tolist", "item"}
_SATURATED = 4  # the spread of a gate's input beyond which it acts as a step
_RANDOM_DRAWS = 8


def repaired_surrogates(trial: Trial) -> tuple[list[Scorer], list[str]]:
    """The target's surrogates as an attacker should use them, and what was repaired, in words."""
    scorers: list[Scorer] = []
    repairs: set[str] = set()
    for surrogate in trial.target.surrogates:
        # A saturated gate or a cut may hide a gradient, or be part of a good one: try with and without.
        careful, bold = Repaired(surrogate), Repaired(surrogate, bold=True)
        made = [repaired.try_on(trial.batch.images) for repaired in (careful, bold)]
        scorers.append(careful if made[0] else surrogate)
        if made[1] - made[0]:
            scorers.append(bold)
        repairs |= made[0] | made[1]
    if trial.random and scorers:
        scorers = [_averaged(scorer) for scorer in scorers]
        repairs.add("averaged over randomness")
    return scorers, sorted(repairs)


def _averaged(scorer: Scorer) -> Scorer:
    return lambda images: torch.stack([scorer(images) for _ in range(_RANDOM_DRAWS)]).mean(0)


class Repaired:
    def __init__(self, scorer: Scorer, bold: bool = False) -> None:
        self.scorer, self.bold = scorer, bold
        self.repairs: set[str] = set()

    def __call__(self, images: Tensor) -> Tensor:
        with _Smoothing(self.repairs, self.bold, images.requires_grad) as smoothing:
            scores = self.scorer(images)
        raw = smoothing.unsquashed.get(scores)
        # Squashing along another axis than the classes' would not keep the order of the scores.
        if (
            raw is None
            or raw.shape != scores.shape
            or not torch.equal(scores.gather(1, decide(raw).clamp(min=0)[:, None])[:, 0], scores.amax(1))
        ):
            return scores
        self.repairs.add("removed the final squashing of the scores")
        return raw

    def try_on(self, images: Tensor) -> set[str]:
        """The repairs that this makes: none where the model uses an operation that they upset."""
        try:
            with torch.enable_grad():
                self(images.clone().requires_grad_())
        except (RuntimeError, TypeError):
            return set()
        return set(self.repairs)


class _Smoothing(TorchFunctionMode):
    """Watches every torch call of one forward pass."""

    def __init__(self, repairs: set[str], bold: bool, wants_gradient: bool) -> None:
        super().__init__()
        self.repairs, self.bold, self.wants_gradient = repairs, bold, wants_gradient
        self.unsquashed = WeakIdKeyDictionary()  # a result → the scores that it merely squashes
        self.smooth = WeakIdKeyDictionary()  # booleans or integers → the same values with a gradient
        self.voted_on = WeakIdKeyDictionary()  # the result of an argmax → its input

    def __torch_function__(
        self, func: Callable[..., Any], types: Any, args: Sequence[Any] = (), kwargs: dict[str, Any] | None = None
    ) -> Any:
        kwargs = kwargs or {}
        full_name = getattr(func, "__name__", "").split(".")[0]
        name = full_name.strip("_")
        source: Any = args[0] if args else None
        if name in _LEAVING_TORCH and isinstance(source, Tensor):
            return func(source.detach(), *args[1:], **kwargs)
        tracked = isinstance(source, Tensor) and source.requires_grad
        if name == "set_grad_enabled" and self.bold and self.wants_gradient and not args[0]:
            self.repairs.add("reconnected a cut gradient")
            return None
        if name == "detach" and self.bold and tracked:
            self.repairs.add("reconnected a cut gradient")
            return source
        in_place = full_name == f"{name}_" and name in _ROUNDING | _SIGNS
        result = func(source.detach().clone() if in_place else source, *args[1:], **kwargs) if args else func(**kwargs)
        if name in ("argmax", "max") and isinstance(source, Tensor) and source.ndim == 2:
            self.voted_on[result[1] if isinstance(result, tuple) else result] = source
        if not isinstance(result, Tensor):
            return result
        if name == "one_hot" and source in self.voted_on:
            return self._soften_vote(result, self.voted_on[source])
        if tracked:
            result = self._soften_step(name, result, args, kwargs)
        if self.smooth and any(isinstance(arg, Tensor) and arg in self.smooth for arg in tree_leaves(args)):
            result = self._carry_on(func, name, result, args, kwargs)
        self._trace_squashing(func, name, result, args, kwargs)
        return source.copy_(result) if in_place else result

    def _trace_squashing(
        self, func: Callable[..., Any], name: str, result: Tensor, args: Sequence[Any], kwargs: dict[str, Any]
    ) -> None:
        sources = tree_leaves(args[:1])
        squashed = bool(sources) and all(isinstance(source, Tensor) and source in self.unsquashed for source in sources)
        if name in _SQUASHING and sources:
            self.unsquashed[result] = self.unsquashed.get(args[0], args[0])
        elif squashed and name in _ORDER_KEEPING:
            self.unsquashed[result] = self.unsquashed[args[0]]
        elif squashed and name in _RESHAPING:
            self.unsquashed[result] = func(tree_map(self.unsquashed.get, args[0]), *args[1:], **kwargs)

    def _soften_step(self, name: str, result: Tensor, args: Sequence[Any], kwargs: dict[str, Any]) -> Tensor:
        source = args[0]
        whole = not result.is_floating_point()
        if name in _ROUNDING or (name in _CASTS and whole):
            return self._attach(result, source, "smoothed rounding")
        if name in ("floor_divide", "floordiv") or (name in ("div", "divide") and kwargs.get("rounding_mode")):
            return self._attach(result, source / args[1], "smoothed rounding")
        if name in _SIGNS:
            # Sign(Sign(x) + 0.1) only moves 0 to 1: smoothing its input again would add nothing.
            binary = source.detach().abs().amax() <= 1.5 and len(source.detach().flatten()[:4096].unique()) <= 3
            return self._attach(result, source if binary else _soft_sign(source), "smoothed sign steps")
        if name in _COMPARISONS and len(args) == 2:
            return self._attach(result, _soft_sign(_COMPARISONS[name] * (source - args[1])) / 2, None)
        if name in _GATES and self.bold:
            saturated = _spread(source) > _SATURATED
            if saturated.any():
                smooth = torch.where(saturated, _GATES[name] * _soft_sign(source), result)
                return self._attach(result, smooth, "smoothed saturated gates")
        return result

    def _soften_vote(self, votes: Tensor, scores: Tensor) -> Tensor:
        if votes.shape != scores.shape:
            return votes
        self.unsquashed[votes] = self.unsquashed.get(scores, scores)
        if not scores.requires_grad:
            return votes
        return self._attach(votes, (scores / _spread(scores)).softmax(1), "smoothed hard votes")

    def _carry_on(
        self, func: Callable[..., Any], name: str, result: Tensor, args: Sequence[Any], kwargs: dict[str, Any]
    ) -> Tensor:
        """Repeat an operation on booleans or integers with their differentiable doubles."""
        doubles = tree_map(lambda arg: self.smooth.get(arg, arg) if isinstance(arg, Tensor) else arg, tuple(args))
        if name == "where" and len(args) == 3:
            # A choice between two live values already has a gradient, as in a hand-written ReLU.
            if result.requires_grad:
                return result
            smooth = doubles[0] * args[1] + (1 - doubles[0]) * args[2]
        elif name in _CASTS or name in ("float", "double"):
            smooth = doubles[0]
        elif name in _COMPARISONS or name in ("floor_divide", "floordiv"):
            return self._soften_step(name, result, doubles, kwargs) if doubles[0].requires_grad else result
        elif name in _ARITHMETIC:
            smooth = func(*doubles, **kwargs)
        else:
            return result
        return self._attach(result, smooth, "smoothed thresholds") if smooth.requires_grad else result

    def _attach(self, exact: Tensor, smooth: Tensor, repair: str | None) -> Tensor:
        """The value of `exact` with the gradient of `smooth`."""
        if repair:
            self.repairs.add(repair)
        joined = exact.detach().to(smooth.dtype) + (smooth - smooth.detach())
        if exact.is_floating_point():
            return joined.to(exact.dtype)
        self.smooth[exact] = joined
        return exact


def _spread(values: Tensor) -> Tensor:
    """The standard deviation within each image, so that no image depends on its batch."""
    values = values.detach()
    spread = values.std(tuple(range(1, values.ndim)), correction=0, keepdim=True) if values.ndim > 1 else values * 0
    return torch.where(spread > 0, spread, values.abs().clamp(min=1e-12))


def _soft_sign(values: Tensor) -> Tensor:
    return torch.tanh(values / _spread(values))
