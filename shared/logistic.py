"""A logistic regression small enough to need no library of its own."""

import numpy as np


def sigmoid(values: np.ndarray) -> np.ndarray:
    return 0.5 + 0.5 * np.tanh(values / 2)


def fit_logistic(
    features: np.ndarray, num_yes: np.ndarray, num_no: np.ndarray, prior: np.ndarray, pull: float
) -> np.ndarray:
    """Coefficients for features [n, d], each row seen `num_yes` and `num_no` times, pulled toward `prior`."""
    from scipy.optimize import minimize

    def loss(coefficients: np.ndarray) -> tuple[float, np.ndarray]:
        logits, away = features @ coefficients, coefficients - prior
        value = num_yes @ np.logaddexp(0, -logits) + num_no @ np.logaddexp(0, logits) + pull * away @ away / 2
        return float(value), features.T @ ((num_yes + num_no) * sigmoid(logits) - num_yes) + pull * away

    return minimize(loss, prior, jac=True, method="BFGS").x
