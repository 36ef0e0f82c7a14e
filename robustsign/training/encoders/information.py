"""How much each latent says about each factor."""

import numpy as np
from sklearn.metrics import mutual_info_score

_BINS = 20


def mutual_information(codes: np.ndarray, factors: np.ndarray) -> np.ndarray:
    """The mutual information of each latent (row) with each factor (column), as a share of the factor's entropy."""
    binned = [np.digitize(column, np.histogram_bin_edges(column, _BINS)[:-1]) for column in codes.T]
    information = np.array([[mutual_info_score(values, column) for values in factors.T] for column in binned])
    return information / [max(mutual_info_score(values, values), 1e-12) for values in factors.T]
