"""Keep a prediction from combining the old encoder with the new weights while another thread runs `update`.

An update replaces several attributes. It makes the estimator's revision odd while it does so, and a prediction is
repeated if the revision has changed in the meantime. So predictions never wait for each other.
"""

import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

_REVISION_ATTRIBUTE = "_revision"


@contextmanager
def revise_estimator(estimator: Any) -> Iterator[None]:
    """Mark the block in which the fitted state of `estimator` and of its encoder is replaced."""
    attributes = vars(estimator)
    revision = attributes.get(_REVISION_ATTRIBUTE, 0)
    attributes[_REVISION_ATTRIBUTE] = revision + 1
    try:
        yield
    finally:
        attributes[_REVISION_ATTRIBUTE] = revision + 2


def call_on_one_revision[Result](estimator: Any, function: Callable[..., Result], *arguments: Any) -> Result:
    """Return `function(*arguments)`, from a call during which `estimator` was not revised."""
    attributes = vars(estimator)
    while True:
        revision = attributes.get(_REVISION_ATTRIBUTE, 0)
        if revision % 2:
            time.sleep(0)
            continue
        try:
            result = function(*arguments)
        except Exception:
            if attributes.get(_REVISION_ATTRIBUTE, 0) == revision:
                raise
        else:
            if attributes.get(_REVISION_ATTRIBUTE, 0) == revision:
                return result
