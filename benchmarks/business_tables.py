"""`PerceptronCV` on public binary classification tables, against logistic regression on standardised features."""

import numpy as np
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import accuracy_score, log_loss, roc_auc_score
from sklearn.model_selection import RepeatedStratifiedKFold
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from benchmarks import data
from benchmarks.timing import print_header, print_row
from rosenblatt import PerceptronCV, TableEncoder
from rosenblatt.core.data.matrix import to_dense_array

SPLITTER = RepeatedStratifiedKFold(n_splits=3, n_repeats=3, random_state=0)


def _build_peer():
    return make_pipeline(StandardScaler(), LogisticRegression(max_iter=1000))


def _evaluate_split(model, X, y, train_indices, test_indices) -> list[float]:
    """Return the test AUC, log loss and accuracy."""
    model.fit(X[train_indices], y[train_indices])
    probabilities = model.predict_proba(X[test_indices])[:, 1]
    y_test = y[test_indices]
    accuracy = accuracy_score(y_test, probabilities >= 0.5)
    return [roc_auc_score(y_test, probabilities), log_loss(y_test, probabilities), accuracy]


def _format_metric_pairs(our_metrics, peer_metrics) -> list[str]:
    return [
        f"{our_value:.4f} / {peer_value:.4f}" for our_value, peer_value in zip(our_metrics, peer_metrics, strict=True)
    ]


def benchmark_business_tables() -> None:
    """`PerceptronCV()` on two-class tables, three splits into three folds: ours / `LogisticRegression`'s"""
    if not data.check_public_data():
        return
    print_header("table", "rows", "rarer class", "AUC", "log loss", "accuracy")
    table_metrics = []
    for file_name in data.BINARY_TABLE_LABELS:
        X, labels = data.load_binary_table(file_name)
        y = data.encode_labels(labels)
        split_metrics = []
        for train_indices, test_indices in SPLITTER.split(y, y):
            # Both models receive the same features. The peer's dense copy omits the columns that are zero in training.
            X_encoded = TableEncoder().fit(X[train_indices], y[train_indices]).transform(X)
            nonzero_columns = np.flatnonzero(abs(X_encoded[train_indices]).sum(axis=0))
            X_dense = to_dense_array(X_encoded[:, nonzero_columns])
            our_metrics = _evaluate_split(PerceptronCV(), X_encoded, y, train_indices, test_indices)
            peer_metrics = _evaluate_split(_build_peer(), X_dense, y, train_indices, test_indices)
            split_metrics.append([our_metrics, peer_metrics])
        table_metrics.append(np.mean(split_metrics, axis=0))
        minority_fraction = min(y.mean(), 1 - y.mean())
        metric_cells = _format_metric_pairs(*table_metrics[-1])
        print_row(data.strip_extensions(file_name), f"{len(y):,}", f"{minority_fraction:.1%}", *metric_cells)
    print_row("**mean**", "", "", *_format_metric_pairs(*np.mean(table_metrics, axis=0)))


def _compute_standard_errors(peer, X) -> np.ndarray:
    """Return the standard errors of the peer's coefficients, from the inverse Hessian of the penalised log loss."""
    scaler = peer[0]
    design_matrix = np.column_stack([scaler.transform(X), np.ones(len(X))])
    probabilities = peer.predict_proba(X)[:, 1]
    loss_hessian = (design_matrix.T * probabilities * (1 - probabilities)) @ design_matrix
    covariance = np.linalg.inv(loss_hessian + np.eye(design_matrix.shape[1]))
    return np.sqrt(np.diag(covariance))[:-1]  # The last entry is the intercept's.


def benchmark_rare_event_signs() -> None:
    """Weights that logistic regression puts over three standard errors from zero, and how many have its sign in ours"""
    if not data.check_public_data():
        return
    print_header("table", "clear weights", "with the same sign")
    for file_name in "stroke.csv.gz", "travel_claims.csv.gz":
        X, labels = data.load_binary_table(file_name)
        y = data.encode_labels(labels)
        significant_count = 0
        same_sign_count = 0
        for train_indices, _ in SPLITTER.split(y, y):
            y_train = y[train_indices]
            X_train = to_dense_array(TableEncoder().fit_transform(X[train_indices], y_train))
            model = PerceptronCV().fit(X_train, y_train)
            peer = _build_peer().fit(X_train, y_train)
            peer_coefficients = peer[-1].coef_[0]
            is_significant = abs(peer_coefficients) > 3 * _compute_standard_errors(peer, X_train)
            has_same_sign = model.coef_[0] * peer_coefficients > 0
            significant_count += is_significant.sum()
            same_sign_count += (is_significant & has_same_sign).sum()
        print_row(data.strip_extensions(file_name), significant_count, same_sign_count)
