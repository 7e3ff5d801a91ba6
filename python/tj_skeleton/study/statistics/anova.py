"""An F-test that assumes neither equal variances nor sphericity.

This is type III analysis of variance with Box's approximation for the degrees of freedom. With one
factor its F is Brown and Forsythe's, with one degree of freedom it is Welch's test, and within one
group of units it is Huynh and Feldt's. SciPy and statsmodels have no such test for two factors, and
the false-positive rate of ordinary ANOVA is inflated when the smaller group has the larger variance.
"""

from typing import NamedTuple

import numpy as np
from scipy.special import fdtrc

from tj_skeleton.geometry.arrays import Array

MIN_RELATIVE_SD = 1e-12  # relative to the largest value; less variation is rounding error


class FTest(NamedTuple):
    """The field names are columns of `effects.csv`."""

    f_value: float
    df_effect: float
    df_error: float
    p_value: float


def encode_one_hot(labels: list[str] | Array) -> Array:
    """Return an (N, K) indicator matrix for N `labels` with K distinct values, in sorted order."""
    distinct_labels, codes = np.unique(labels, return_inverse=True)
    return np.eye(len(distinct_labels))[codes]


def is_estimable(design_matrix: Array) -> bool:
    """Return whether `design_matrix` has full column rank and at least two residual df."""
    row_count, column_count = design_matrix.shape
    return bool(np.linalg.matrix_rank(design_matrix) == column_count <= row_count - 2)


def run_f_test(
    scores: Array, design_matrix: Array, hypothesis: Array, variance_groups: Array
) -> FTest | None:
    """Test that `hypothesis @ coefficients` is zero. Return None if the residual variance is zero.

    Parameters
    ----------
    scores : (N, C) float
        For each of N units, its value under each of C orthonormal within-unit contrasts.
    design_matrix : (N, P) float
        The between-unit model, of full column rank.
    hypothesis : (H, P) float
        Contrasts of the model's coefficients.
    variance_groups : (N, G) float
        One indicator column for each set of units that have a common variance.
    """
    pseudoinverse = np.linalg.pinv(design_matrix)
    residuals = scores - design_matrix @ (pseudoinverse @ scores)
    basis = np.linalg.qr((hypothesis @ pseudoinverse).T)[0]
    projection = basis @ basis.T
    group_df = (1 - np.einsum("ij,ji->i", design_matrix, pseudoinverse)) @ variance_groups
    covariances = np.einsum("ig,ia,ib->gab", variance_groups / group_df, residuals, residuals)
    weights, traces = projection.diagonal() @ variance_groups, np.einsum("gaa->g", covariances)
    # The variances are weighted, because a trend contrast ignores the middle group's variance.
    if weights @ traces <= (MIN_RELATIVE_SD * np.abs(scores).max()) ** 2:
        return None
    f_value = ((basis.T @ scores) ** 2).sum() / (weights @ traces)

    trace_products = np.outer(traces, traces)  # tr(S_g) tr(S_h)
    product_traces = np.einsum("gab,hab->gh", covariances, covariances)  # tr(S_g S_h)
    max_df_effect = len(hypothesis) * scores.shape[1]
    # Huynh and Feldt's unbiased estimates. The plug-in estimates make the test conservative.
    if max_df_effect > 1:
        squared_traces, traces_of_squares = traces**2, product_traces.diagonal().copy()
        correction = group_df / ((group_df + 2) * (group_df - 1))
        np.fill_diagonal(
            trace_products, correction * ((group_df + 1) * squared_traces - 2 * traces_of_squares)
        )
        np.fill_diagonal(
            product_traces, correction * (group_df * traces_of_squares - squared_traces)
        )
    numerator = weights @ trace_products @ weights
    pair_weights = variance_groups.T @ projection**2 @ variance_groups
    with np.errstate(divide="ignore"):
        df_effect = numerator / np.abs((pair_weights * product_traces).sum())
        df_error = numerator / np.abs((weights**2 * product_traces.diagonal() / group_df).sum())
    df_effect = min(df_effect, max_df_effect)
    df_error = min(df_error, group_df.sum() * scores.shape[1])
    return FTest(*map(float, (f_value, df_effect, df_error, fdtrc(df_effect, df_error, f_value))))
