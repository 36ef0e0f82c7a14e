"""Scores from a sample of codes (N×latents) with their factors (N×factors, whole numbers)."""

import warnings
from typing import Any

import numpy as np
from scipy.special import entr
from sklearn.base import clone
from sklearn.ensemble import RandomForestClassifier, RandomForestRegressor
from sklearn.linear_model import Lasso
from sklearn.svm import LinearSVC

from robustsign.training.encoders.information import mutual_information

FOREST = RandomForestClassifier(10, max_features=None, min_samples_leaf=5, random_state=0)
REGRESSORS = {"lasso": Lasso(0.02), "forest": RandomForestRegressor(10, min_samples_leaf=5, random_state=0)}


def mig(codes: np.ndarray, factors: np.ndarray) -> float:
    """The mutual information gap of Chen et al. (2018)."""
    return _mean_gap(mutual_information(_varying(codes), factors))


def sap(codes: np.ndarray, factors: np.ndarray) -> float:
    """The separated attribute predictability of Kumar et al. (2018), with disentanglement_lib's classifier."""

    def accuracy(latent: np.ndarray, factor: np.ndarray) -> float:
        return _fitted(LinearSVC(C=0.01, class_weight="balanced", random_state=0), latent[:, None], factor)[1]

    return _mean_gap(np.array([[accuracy(latent, factor) for factor in factors.T] for latent in _varying(codes).T]))


def sap_continuous(codes: np.ndarray, factors: np.ndarray) -> float:
    """SAP with each latent's squared correlation with the factor as its score."""
    return _mean_gap((_standardised(_varying(codes)).T @ _standardised(factors) / len(codes)) ** 2)


def dci(codes: np.ndarray, factors: np.ndarray, classifier: Any = FOREST) -> tuple[float, float, float]:
    """Disentanglement, completeness, and informativeness as accuracy (Eastwood and Williams, 2018).

    disentanglement_lib's gradient boosting takes minutes on a factor of 100 values, hence the forest.
    """
    fits = [_fitted(classifier, _varying(codes), factor) for factor in factors.T]
    importances = np.stack([model.feature_importances_ for model, _ in fits], 1)
    return dedication(importances), dedication(importances.T), float(np.mean([score for _, score in fits]))


def metric_iii(codes: np.ndarray, factors: np.ndarray, regressor: Any) -> tuple[float, float, float]:
    """DCI by regression (Kim et al., 2019). Informativeness is an error in deviations, so lower is better."""
    fits = [_fitted(regressor, _standardised(_varying(codes)), factor) for factor in _standardised(factors).T]
    importances = np.stack([abs(m.coef_) if isinstance(m, Lasso) else m.feature_importances_ for m, _ in fits], 1)
    error = np.mean([np.sqrt(max(0, 1 - explained)) for _, explained in fits])
    return dedication(importances), dedication(importances.T), float(error)


def dedication(importances: np.ndarray) -> float:
    """One minus each row's entropy, weighted by the row's share of all importance."""
    totals = importances.sum(1)
    if not totals.any():
        return 0.0
    entropies = entr(importances[totals > 0] / totals[totals > 0, None]).sum(1) / np.log(max(2, importances.shape[1]))
    return float(np.average(1 - entropies, weights=totals[totals > 0]))


def _fitted(estimator: Any, inputs: np.ndarray, targets: np.ndarray) -> tuple[Any, float]:
    """A copy of the estimator, fitted on the first two thirds of the rows, and its score on the rest."""
    cut = 2 * len(inputs) // 3
    with warnings.catch_warnings(action="ignore"):  # about convergence, and factors of many values
        model = clone(estimator).fit(inputs[:cut], targets[:cut])
        return model, model.score(inputs[cut:], targets[cut:])


def _varying(codes: np.ndarray) -> np.ndarray:
    """The codes without their constant latents, which must change no score. If all are constant, one stays."""
    varies = np.ptp(codes, axis=0) > 0
    return codes[:, varies] if varies.any() else codes[:, :1]


def _standardised(values: np.ndarray) -> np.ndarray:
    return (values - values.mean(0)) / np.maximum(values.std(0), 1e-12)


def _mean_gap(scores: np.ndarray) -> float:
    """The gap between each factor's two best latents, as a mean over the factors. `scores` is latents×factors."""
    ranked = np.sort(np.vstack([np.zeros_like(scores[:1]), scores]), 0)
    return float((ranked[-1] - ranked[-2]).mean())
