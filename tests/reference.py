"""Each algorithm as plain Python, which the tests compare with the compiled code.

Labels are 0, 1, 2 and so on. `weights` has a row for each output, and its last column is the intercept.
"""

import itertools

import numpy as np

_GOLDEN_RATIO_64 = 0x9E3779B97F4A7C15


def append_intercept_column(X, fit_intercept=True):
    return np.column_stack([X, np.full(len(X), float(fit_intercept))])


def count_outputs(y):
    return 1 if max(y) == 1 else max(y) + 1


def compute_update_signs(scores, label, multi_class, margin):
    """Return, for each output, the sign with which a row updates it, or 0."""
    if len(scores) > 1 and multi_class == "joint":
        rival = max((output for output in range(len(scores)) if output != label), key=lambda output: scores[output])
        signs = np.zeros(len(scores))
        if scores[label] - scores[rival] <= margin:
            signs[label] = 1
            signs[rival] = -1
        return signs
    output_classes = [1] if len(scores) == 1 else range(len(scores))
    targets = np.where(np.equal(output_classes, label), 1.0, -1.0)
    return targets * (targets * scores <= margin)


def _compute_divisor(step, squared_gradient_sums):
    return np.sqrt(squared_gradient_sums) + 1e-8 if step == "adagrad" else 1


def train_primal(
    X, y, orders, eta0=1.0, margin=0.0, multi_class="joint", step="constant", fit_intercept=True, row_weights=None
):
    """Return the weights after each step, given the row order of each epoch."""
    X = append_intercept_column(X, fit_intercept)
    if row_weights is None:
        row_weights = np.ones(len(X))
    weights = np.zeros((count_outputs(y), X.shape[1]))
    squared_gradient_sums = 0.0
    history = []
    for order in orders:
        has_mistake = False
        for row in order:
            if not row_weights[row]:
                continue
            signs = row_weights[row] * compute_update_signs(weights @ X[row], y[row], multi_class, margin)
            descent = np.outer(signs, X[row])
            squared_gradient_sums = squared_gradient_sums + descent**2
            weights = weights + eta0 * descent / _compute_divisor(step, squared_gradient_sums)
            has_mistake |= signs.any()
            history.append(weights)
        if not has_mistake:
            break
    return np.array(history)


def compute_logistic_updates(scores, label, temperature, log_priors, step_index, min_fraction=1 / 8):
    """Return each output's signed update size. Probabilities below `min_fraction` are sampled, not applied."""
    logits = scores / temperature + log_priors
    if len(scores) == 1:
        logits = np.append(0, logits)
    probabilities = np.exp(logits - logits.max()) / np.exp(logits - logits.max()).sum()
    updates = np.zeros(len(probabilities))
    draw = (step_index + 1) * _GOLDEN_RATIO_64 % 2**64 / 2**64 * min_fraction
    for rival, probability in enumerate(probabilities):
        if rival == label:
            continue
        if probability >= min_fraction:
            updates[rival] = -probability
            continue
        draw -= probability
        if draw < 0:
            updates[rival] = -min_fraction
            draw += min_fraction
    updates[label] = -updates.sum()
    return updates[-len(scores) :]


def train_logistic(X, y, order, temperature, log_priors, row_weights, max_squared_norm):
    """Return the weights after each step."""
    X = append_intercept_column(X)
    weights = np.zeros((count_outputs(y), X.shape[1]))
    history = []
    for step_index, row in enumerate(order):
        row_weight = row_weights[row] * min(1, max_squared_norm / (X[row] @ X[row]))
        updates = compute_logistic_updates(weights @ X[row], y[row], temperature, log_priors, step_index)
        weights = weights + row_weight * np.outer(updates, X[row])
        history.append(weights)
    return np.array(history)


def compute_votes(history, X, multi_class="joint"):
    """Return the mean vote of all the weights in `history`, for each row and output."""
    scores = np.einsum("vpc,rc->vrp", history, append_intercept_column(X))
    if scores.shape[2] > 1 and multi_class == "joint":
        return np.eye(scores.shape[2])[scores.argmax(axis=2)].mean(axis=0)
    return np.where(scores >= 0, 1.0, -1.0).mean(axis=0)


def count_errors(weights, X, y):
    scores = append_intercept_column(X) @ weights.T
    predicted = scores[:, 0] >= 0 if len(weights) == 1 else scores.argmax(axis=1)
    return np.count_nonzero(predicted != y)


def get_weights(estimator):
    return np.column_stack([estimator.coef_, estimator.intercept_])


def train_batch(X, y, epoch_count, eta0=1.0, margin=0.0, multi_class="joint", step="constant"):
    """Return the weights after each epoch."""
    X = append_intercept_column(X)
    weights = np.zeros((count_outputs(y), X.shape[1]))
    squared_gradient_sums = 0.0
    history = []
    for _ in range(epoch_count):
        signs = np.array(
            [compute_update_signs(weights @ x, label, multi_class, margin) for x, label in zip(X, y, strict=True)]
        )
        descent = signs.T @ X
        squared_gradient_sums = squared_gradient_sums + descent**2
        weights = weights + eta0 * descent / _compute_divisor(step, squared_gradient_sums)
        history.append(weights)
        if not signs.any():
            break
    return np.array(history)


def train_dual(gram, y, orders, margin=0.0, multi_class="joint"):
    """Return the coefficient αy of every row, followed by the intercept, after each step."""
    gram = append_intercept_column(gram)
    coefficients = np.zeros((count_outputs(y), len(y) + 1))
    history = []
    for order in orders:
        previous_coefficients = coefficients
        for row in order:
            signs = compute_update_signs(coefficients @ gram[row], y[row], multi_class, margin)
            coefficients = coefficients.copy()
            coefficients[:, row] += signs
            coefficients[:, -1] += signs
            history.append(coefficients)
        if (previous_coefficients == coefficients).all():
            break
    return np.array(history)


def enumerate_tag_sequences(scores, transitions):
    """Yield every tag sequence with its score. The last row and column of `transitions` are the start and the end."""
    for tags in itertools.product(range(scores.shape[1]), repeat=len(scores)):
        yield tags, scores[range(len(tags)), tags].sum() + transitions[[-1, *tags], [*tags, -1]].sum()


def find_best_tags(scores, transitions):
    best_tags, _ = max(enumerate_tag_sequences(scores, transitions), key=lambda candidate: candidate[1])
    return best_tags


def train_structured(sentences, true_tags, order, weights, transitions, margin):
    """Return the averaged feature weights and transitions. Each sentence has a row of features for each token."""
    one_hot = np.eye(weights.shape[1])
    weight_sum = np.zeros_like(weights)
    transition_sum = np.zeros_like(transitions)
    for index in order:
        X = sentences[index]
        predicted_tags = find_best_tags(X @ weights - margin * one_hot[true_tags[index]], transitions)
        for tags, sign in (true_tags[index], 1), (predicted_tags, -1):
            weights += sign * X.T @ one_hot[list(tags)]
            np.add.at(transitions, ([-1, *tags], [*tags, -1]), sign)
        weight_sum += weights
        transition_sum += transitions
    return weight_sum / len(order), transition_sum / len(order)
