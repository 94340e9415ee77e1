"""The numpydoc entries that several estimators share, which `expand_docstring` inserts into their docstrings."""

import inspect
import re

_SHARED_PARAMETERS = """
eta0 : float
    The learning rate η.
max_iter : int
    The maximum number of epochs. Reaching it issues a warning.
max_updates : int or None
    The number of updates after which `fit` stops, instead of by `tol`. The last weights then predict, unless
    `predictor` selects others.
tol : float or None
    The fraction by which an epoch's mistakes must fall below the best count so far to be an improvement. With None,
    training stops only at an epoch with no mistake or at `max_iter`, as the textbook algorithm does.
n_iter_no_change : int
    The minimum number of epochs without improvement that stops training.
fit_intercept : bool
    Whether to learn the intercept b.
margin : float
    A row causes an update until y(w·x + b) exceeds this.
predictor : {"auto", "last", "average", "pocket", "vote"}
    Which weights predict: the last; their average over all steps; those with the fewest training errors; or all of
    them, by vote. "auto" is "last" after convergence, and otherwise "average".
multi_class : {"joint", "ovr"}
    Train the classes' weights jointly, so that the true class scores highest, or one-vs-rest.
step : {"constant", "adagrad"}
    AdaGrad divides each coordinate's step size by the square root of its summed squared gradients.
class_weight : dict, "balanced" or None
    Multiplies the update for the rows of each class.
positive : label or None
    Which of two classes is `positive_class_`. With None it is the affirmative label, such as yes or fraud, and
    otherwise `classes_[1]`. `decision_function` and `coef_` always favour `classes_[1]`.
shuffle : bool
    Whether each epoch of `fit` visits the rows in a new random order.
order : list of int, "random-cycle", "random-mistake" or None
    Overrides `shuffle`. Each epoch visits the listed row indices, counted from 0; or all rows in one random order that
    is drawn once; or each update is for a mistake that is chosen at random.
random_state : int, RandomState or None
    Seeds every random choice.
n_jobs : int or None
    The maximum number of threads; None and -1 mean all cores. The model does not depend on it.
verbose : int
    Above 0, shows a progress bar.
penalty : {None, "l2", "l1", "elasticnet"}
    Shrinks w at every step, as in scikit-learn.
alpha : float
    The strength of the penalty.
l1_ratio : float
    The fraction of L1 in "elasticnet".
early_stopping : bool
    Whether to hold out validation rows, and measure improvement by the errors on them.
validation_fraction : float
    The fraction of rows that is held out.
warm_start : bool
    Whether `fit` continues from the result of earlier training.
kernel : {"linear", "poly", "rbf", "precomputed"} or callable
    K is x·z, (gamma·x·z + coef0)**degree or exp(-gamma·‖x - z‖²). With "precomputed", X holds each row's kernel
    values against the training rows. A callable takes two sets of rows, and returns their kernel matrix.
degree : int
    The degree of the polynomial kernel.
gamma : "scale", "auto" or float
    The kernel's scale. "scale" is 1 / (n_features · X.var()), and "auto" is 1 / n_features.
coef0 : float
    The constant term of the polynomial kernel.
cache_size : float
    The maximum size of the kernel cache, in megabytes.
device : str
    The device that computes a polynomial or RBF kernel: "cpu", or through PyTorch "cuda", "cuda:1" or "torch:cpu".
budget : int or None
    The maximum number of support vectors. If training needs more, it is restricted to the span of the first ones, for
    as many epochs as take no longer than training without a budget would.
"""

_SHARED_ATTRIBUTES = """
classes_ : ndarray of shape (n_classes,)
    The class labels, sorted. For two classes, a score above 0 favours `classes_[1]`.
coef_ : ndarray of shape (1, n_features) or (n_classes, n_features)
    The weights w that predict. Voted models and those with a non-linear kernel have none.
intercept_ : ndarray of shape (1,) or (n_classes,)
    The intercepts b.
n_features_in_ : int
    The number of input columns.
feature_names_in_ : ndarray of shape (n_features,)
    The column names, if X had any.
n_iter_ : int
    The number of epochs.
n_updates_ : int
    The number of updates.
converged_ : bool
    Whether the last epoch made no mistake.
stop_reason_ : {"converged", "plateau", "cycle", "max_iter", "max_updates", "order", "budget", ...}
    Why training stopped. "cycle" means that the weights returned to earlier values, which proves that no model of
    this kind separates the rows. "plateau" proves nothing. "order" means that only rows that are not in `order` are
    still mistakes. The other values are "early_stopping" and "partial_fit".
standardised_ : bool
    Whether the model was trained on standardised columns. It takes the original columns in either case.
history_ : recarray of shape (n_iter_,)
    The `mistakes` and `loss` of each epoch.
"""

_PARAMETERS_HEADING = "Parameters\n----------\n"
# A numpydoc entry is a line "name : type", followed by the indented lines of its description.
_ENTRY_PATTERN = re.compile(r"^(?P<name>\w+) : (?P<type>.*)\n(?P<description>(?: .*\n)+)", re.MULTILINE)


def expand_docstring[Estimator: type](estimator_class: Estimator) -> Estimator:
    """Replace the placeholders {parameters} and {attributes} in the docstring of the decorated class.

    The Parameters section gets an entry for each constructor parameter, with its default, in the order of the
    signature. An entry that the class's docstring has before {parameters} overrides the shared one.
    """
    docstring = inspect.cleandoc(estimator_class.__doc__ or "")
    if not docstring:  # `python -OO` strips docstrings.
        return estimator_class
    summary, sections = docstring.split(_PARAMETERS_HEADING)
    class_entries, later_sections = sections.split("{parameters}")
    parameters_section = _format_parameters(estimator_class, _SHARED_PARAMETERS + class_entries)
    later_sections = later_sections.replace("{attributes}", _SHARED_ATTRIBUTES.strip())
    estimator_class.__doc__ = f"{summary}{_PARAMETERS_HEADING}{parameters_section}{later_sections}\n"
    return estimator_class


def _format_parameters(estimator_class: type, entries_text: str) -> str:
    """Return the body of the Parameters section. Of two entries with one name in `entries_text`, the later is used."""
    entries = {entry["name"]: entry for entry in _ENTRY_PATTERN.finditer(entries_text)}
    formatted_entries = []
    for name, parameter in inspect.signature(estimator_class).parameters.items():
        entry = entries[name]
        type_description, _, _ = entry["type"].partition(", default=")
        formatted_entries.append(f"{name} : {type_description}, default={parameter.default!r}\n{entry['description']}")
    return "".join(formatted_entries).rstrip()
