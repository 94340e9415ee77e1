"""Select the positive class of a binary problem."""

import re
from typing import Any

from rosenblatt.core.runtime.jit import Array
from rosenblatt.errors import InputError
from rosenblatt.formatting import format_list

# Each pair is positive/negative.
_CONVENTIONAL_PAIRS = """
yes/no y/n true/false t/f positive/negative pos/neg +/- +ve/-ve 是/否 正/负 正/負 正例/反例
正例/负例 正类/负类 阳性/阴性 有/无 有/没有 真/假 对/错 好/坏 好/差 好瓜/坏瓜 好评/差评 正面/负面
ja/nein oui/non sí/no si/no sim/não да/нет はい/いいえ
present/absent pass/fail success/failure won/lost win/loss spam/ham fraud/legit fraud/legitimate fraud/genuine
malignant/benign abnormal/normal anomaly/normal attack/normal churn/stay churned/stayed churn/retained churned/retained
left/stayed 流失/留存
"""
_POSITIVE_NAME_BY_PAIR = {frozenset(pair.split("/")): pair.split("/")[0] for pair in _CONVENTIONAL_PAIRS.split()}

# These name the event that a model is built to detect, whatever the other class is called.
_EVENT_NAME = re.compile(
    r"fraud(ulent)?|spam|churn(ed)?|default(ed)?|malignant|abnormal|anomal(y|ous)|attack|流失|欺诈|违约"
)
_NEGATION_PREFIX = re.compile(r"(not|non|no|un)[ _-]?|[不非未无没]")


def infer_positive_index(classes: Array) -> int:
    """Return the index of the affirmative class, such as "yes", or "churn" beside "not churn". The default is 1."""
    if len(classes) != 2 or classes.dtype.kind in "biuf":
        return 1
    first_name, second_name = (str(label).strip().casefold() for label in classes.tolist())
    is_first_event = bool(_EVENT_NAME.fullmatch(first_name))
    is_second_event = bool(_EVENT_NAME.fullmatch(second_name))
    if is_first_event != is_second_event:
        return 0 if is_first_event else 1
    if _POSITIVE_NAME_BY_PAIR.get(frozenset([first_name, second_name])) == first_name:
        return 0
    if second_name.endswith(first_name) and _NEGATION_PREFIX.fullmatch(second_name.removesuffix(first_name)):
        return 0
    return 1


def find_class(requested_class: object, classes: Array) -> Any:
    """Return the element of `classes` that the user named. Failing an exact match, case and a leading + are ignored."""
    labels = classes.tolist()
    name = str(requested_class).strip()
    matches = [label for label in labels if str(label) == name or label == requested_class]
    matches += [label for label in labels if str(label).casefold() == name.casefold().removeprefix("+")]
    if not matches:
        raise InputError(f"{name!r} is not one of the classes: {format_list(list(map(repr, labels)))}.")
    return matches[0]


def resolve_positive_index(requested_class: object, classes: Array) -> int:
    """Return the index of `requested_class` in `classes`, or the inferred positive index if it is None."""
    if requested_class is None:
        return infer_positive_index(classes)
    if len(classes) != 2:
        raise InputError(f"The positive class {requested_class!r} needs two classes, but there are {len(classes):,}.")
    return classes.tolist().index(find_class(requested_class, classes))
