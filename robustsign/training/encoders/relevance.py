"""Plots how much each latent carries."""

from typing import Any, TypedDict

from robustsign.core.plots import SERIES, as_png, panels, styled


class Relevance(TypedDict):
    kl: list[float]  # of each latent
    threshold: float  # the KL from which a latent is relevant
    learned: list[float] | None  # each latent's indicator, for a method that learns one


def relevance_bars(axis: Any, relevance: Relevance) -> None:
    """Each latent's KL against the threshold and, where the method learns one, its indicator."""
    axis.bar(range(len(relevance["kl"])), relevance["kl"], color=SERIES[5][0])
    axis.axhline(relevance["threshold"], color=SERIES[0][0], linewidth=0.8)
    if relevance["learned"]:
        learned = axis.twinx()
        learned.plot(relevance["learned"], "o", color=SERIES[1][0], markersize=4)
        learned.set(ylim=(0, 1.08), yticks=(0, 0.5, 1))


@styled()
def relevance_plot(relevance: Relevance) -> bytes:
    drawing, (axis,) = panels(1, 1, (5.5, 2.4))
    relevance_bars(axis, relevance)
    axis.set(xlabel="latent; dots: learned relevance (right axis)" if relevance["learned"] else "latent", ylabel="KL")
    return as_png(drawing)
