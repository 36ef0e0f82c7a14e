"""Gathers all the evidence. A part that cannot be made is named, and costs nothing else."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import torch

from robustsign.core import storage
from robustsign.core.errors import first_line
from robustsign.evaluation.evidence import rejection
from robustsign.evaluation.evidence.album import Album
from robustsign.evaluation.evidence.crops import CropGallery
from robustsign.evaluation.evidence.defence_cost import note_cost
from robustsign.evaluation.evidence.frames import FrameGallery
from robustsign.evaluation.evidence.gallery import Gallery
from robustsign.evaluation.evidence.latents import explain_latents
from robustsign.evaluation.evidence.prints import save_prints
from robustsign.evaluation.evidence.sticker_maps import save_sticker_maps
from robustsign.evaluation.jobs import lifetime_of
from robustsign.evaluation.sources.frames import FrameSource
from robustsign.evaluation.store import Lifetime, OutcomeStore
from robustsign.evaluation.summary import Summary
from robustsign.results.files import stored_evidence
from robustsign.results.results import MISSED, NO_FAIR_SAMPLE, AccuracyFigure
from robustsign.results.verdicts import judge
from robustsign.threats.corruptions import CLEAN
from robustsign.threats.threat import Certificate

_REVISION = 4  # raise it when what is collected changes


class _Losses(dict[str, str]):
    """What could not be made, each with the cause."""

    @contextmanager
    def attempt(self, what: str) -> Iterator[None]:
        try:
            yield
        except Exception as error:  # no part of the evidence is worth the finished results, or the other parts
            self.setdefault(what, first_line(error))


@torch.no_grad()
def add_evidence(summary: Summary, store: OutcomeStore, earlier: Path | None) -> list[str]:
    """Take it over from the folder `earlier` if that holds the same, and else collect it. Return what is missing."""
    plan, results, origins = summary
    verdicts = judge(results)
    names = [results.classes, results.images.file.tolist(), [Path(frame).name for frame in plan.dataset.empty_frames]]
    outcomes = [verdict.outcome for verdict in verdicts]
    key = storage.digest([_REVISION, results.info["key"], names, results.info["requirements"], outcomes])
    is_identified = all(lifetime_of(one.subject, one.threat) is Lifetime.FOR_GOOD for one in origins.values())
    stored = stored_evidence(earlier, key) if earlier and is_identified else None
    if stored:
        results.evidence, results.pictures = stored
        return []
    album = Album(summary, store)
    gallery = FrameGallery(album, plan.source) if isinstance(plan.source, FrameSource) else CropGallery(album)
    losses = _Losses()
    for figure in origins:
        if figure.is_headline:
            _add_figure(gallery, figure, losses)
        elif figure.added_for and figure.scope.classes != NO_FAIR_SAMPLE:
            with losses.attempt(f"Some pictures of {figure.model}"):
                _add_examples(gallery, figure)
    for verdict in verdicts:
        with losses.attempt("Some pictures of failures"):
            gallery.save_failures_of(verdict)
    results.evidence.evidence_key = "" if losses else key
    return [f"{what} could not be made, and the report lacks that ({cause})." for what, cause in losses.items()]


def _add_examples(gallery: Gallery, figure: AccuracyFigure) -> np.ndarray:
    """Save some failures and a sample of the threat. Return the saved rows that the threat itself made wrong."""
    misread = gallery.album.misread(figure, ~figure.correct)
    is_saved = np.arange(len(misread)) < gallery.most_examples(figure, misread)
    _, first_of_each_fault = np.unique(figure.predicted[misread] == MISSED, return_index=True)
    is_saved[first_of_each_fault] = True
    is_caused = gallery.album.caused(figure)[misread]
    gallery.save_examples(figure, misread[is_saved])
    gallery.save_sample(figure, misread[is_caused])
    return misread[is_caused & is_saved]


def _add_figure(gallery: Gallery, figure: AccuracyFigure, losses: _Losses) -> None:
    album = gallery.album
    planned = album.origins[figure]
    is_clean = planned.threat == CLEAN
    caused = np.empty(0, int)
    with losses.attempt(f"Some pictures of {figure.model}"):
        caused = _add_examples(gallery, figure)
        save_sticker_maps(gallery, figure)
        if figure.frames and isinstance(gallery, FrameGallery):
            gallery.save_imagined(planned)
        if album.source.approaches and figure.is_of_signs and not isinstance(planned.threat, Certificate):
            gallery.save_strip(figure)
    with losses.attempt(f"The table of {figure.condition}'s stickers for {figure.model}"):
        save_prints(album, planned)
    if rejection.applies(album.results, figure, planned.subject):
        with losses.attempt(f"The measurement of withheld answers of {figure.model} under {figure.condition}"):
            gallery.evidence.rejection += list(rejection.curve(album, figure))
    if is_clean and planned.subject.model.is_defended:
        with losses.attempt(f"The measurement of what PatchCleanser costs {figure.model}"):
            note_cost(album, figure)
    with losses.attempt(f"The measurement of how {figure.condition} shifts the latents of {figure.model}"):
        explain_latents(gallery, figure, caused)
