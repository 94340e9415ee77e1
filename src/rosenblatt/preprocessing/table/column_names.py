"""Predicates for what the name of a column suggests about its values."""

import re

_DEFAULT_NAME_PREFIX = "column "

_ID = re.compile(r"(?i:(.*[\W_])?(id|uuid|guid))|.*[a-z](Id|ID)|.*(编号|序号|学号|工号)")
_ROW_NUMBER = re.compile(
    r"(?i)unnamed.*|__index_level_\d+__|(row|obs)([\W_]?(number|num|names?|no|nr|index))?|\.\.\.1|#"
)
# The lookahead excludes ordinary words that end in "id", such as paid and valid.
_POSSIBLE_ID = re.compile(
    r"(?i)(.*[\W_])?(key|index|idx|no\.?|nr|sno|serial)|(?!.*(pa|val|ac|gr|hum|lip|liqu|sol|flu|\b[abkm])id$).*id"
)
_RECORD_NOUNS = (
    "order|invoice|account|acct|customer|cust|client|ticket|case|record|serial|policy|claim|member|receipt|booking"
    "|transaction|patient|student|employee|passenger|subject|participant|sample|application|contract|loan|card|phone"
    "|reference|tracking|registration|item|part|product|batch|lot|document|id"
)
_REFERENCE_NUMBER = re.compile(
    rf"(?i)(.*[\W_])?(code|ref|reference|sku|({_RECORD_NOUNS})(no|nr|num|number|key|code|ref))|.+#"
    r"|.*(nummer|单号|账号|卡号|流水号|号码|编码|代码)"
)
_QUALIFIED_INDEX = re.compile(r"(?i)(?!(orig(inal)?|old|sample|record|source|level|data)[\W_]).+[\W_](index|idx)")
# A bare "index" or "no" does not name a group.
_POSSIBLE_GROUP = re.compile(r"(?i).+[\W_](key|no\.?|nr|num|number)|.+(?-i:No|Nr|Number|Key)|.+id")
_PERSON_NOUNS = (
    "user|person|contact|customer|cust|client|patient|student|employee|emp|passenger|member|applicant|author|owner"
    "|player|driver|agent|manager|doctor|host"
)
_NAME_QUALIFIERS = f"full|first|last|middle|given|family|maiden|nick|sur|display|screen|account|{_PERSON_NOUNS}"
_PERSONAL_NAME = re.compile(rf"(?i)((.*[\W_])?({_NAME_QUALIFIERS})[\W_]?)?name|.*(姓名|名字|(客户|用户)名称?)")
_TEXT_NOUNS = (
    "text|title|headline|subject|query|question|message|sentence|utterance|phrase|keywords?|comments?|review|summary"
    r"|description|desc|content|body|tweet|(product|item|article|job|dish|course)([\W_]?name)?"
)
_TEXT_NAME = re.compile(rf"(?i)(.*[\W_])?({_TEXT_NOUNS})|.*(文本|标题|内容|评论|描述|(商品|产品)名称?)")
_QUANTITIES = (
    "(year|month|week|day|hour|minute|second|point)s?|time|period|age|rank|dose|price|cost|amount|income|salary|score"
    "|weight|height|length|size|area|volume|distance|duration|temperature|pressure|speed|mass|quantity"
    "|revenue|mileage"
)
_UNIT = r"(?!id|no|nr|num|key|ref|sku)[^\W\d_]{1,3}"
_MEASUREMENT = re.compile(rf"(?i)(.*[\W_])?({_QUANTITIES})([\W_]+(index|{_UNIT})\W?)?")
_CHINESE_MEASUREMENTS = ("年份", "年龄", "排名", "剂量", "价格", "金额")


def _normalise_name(name: str) -> str:
    """Return "OrderNo" as "Order No", and "order number" as "order no". A quantity, "Reynolds number", is unchanged."""
    spaced_name = re.sub(r"(?<=[a-z])(?=[A-Z])", " ", name)
    return re.sub(rf"(?i)(?<![a-z])({_RECORD_NOUNS})[\W_]num(ber)?$", r"\1 no", spaced_name)


def is_default_name(name: str) -> bool:
    """Return whether the name is like "column 3", which a reader assigns to a column without a header cell."""
    return name.startswith(_DEFAULT_NAME_PREFIX) and name.removeprefix(_DEFAULT_NAME_PREFIX).isdecimal()


def is_row_number_name(name: str) -> bool:
    """Return whether the name is that of a row index, such as "Unnamed: 0" or "row_number"."""
    return bool(_ROW_NUMBER.fullmatch(name))


def is_id_name(name: str) -> bool:
    """Return whether the name explicitly denotes an ID, such as "user_id", "OrderID" or "uuid"."""
    return bool(_ID.fullmatch(name))


def _is_possible_id_name(name: str) -> bool:
    """Return whether a column of this name is an identifier, provided that its values are distinct."""
    if is_measurement_name(name):
        return False
    return bool(_POSSIBLE_ID.fullmatch(name) or _POSSIBLE_ID.fullmatch(_normalise_name(name)))


def is_serial_number_name(name: str) -> bool:
    """Return whether a column of this name is an identifier, provided that its values are distinct integers."""
    return _is_possible_id_name(name) or bool(_REFERENCE_NUMBER.fullmatch(_normalise_name(name)))


def is_qualified_index_name(name: str) -> bool:
    """Return whether the name is like "air_quality_index", which may be a measurement as well as a position."""
    return bool(_QUALIFIED_INDEX.fullmatch(_normalise_name(name)))


def has_identifier_name(name: str, is_numeric: bool) -> bool:
    """Return whether the name suggests any kind of identifier, for a column of numbers or else of strings."""
    if is_row_number_name(name):
        return True
    # A wide table numbers its columns, so most of its names can skip the slower patterns.
    if name[-1:].isdigit():
        return False
    if is_id_name(name):
        return True
    if is_numeric:
        return is_serial_number_name(name)
    return _is_possible_id_name(name)


def is_group_name(name: str) -> bool:
    """Return whether a column of this name, such as "patient no", defines the folds' groups if its values repeat."""
    if name[-1:].isdigit() or is_row_number_name(name):
        return False
    if is_id_name(name):
        return True
    return bool(_POSSIBLE_GROUP.fullmatch(name) and _POSSIBLE_ID.fullmatch(_normalise_name(name)))


def is_personal_name(name: str) -> bool:
    """Return whether the name is like "surname" or "full_name"."""
    return bool(_PERSONAL_NAME.fullmatch(_normalise_name(name)))


def is_person_noun(name: str) -> bool:
    """Return whether the name is like "patient" or "author"."""
    return bool(re.fullmatch(f"(?i){_PERSON_NOUNS}", _normalise_name(name)))


def is_text_name(name: str) -> bool:
    """Return whether the name is like "text", "title" or "product_name"."""
    return bool(_TEXT_NAME.fullmatch(_normalise_name(name)))


def is_measurement_name(name: str) -> bool:
    """Return whether the column is a measurement, even if its values are distinct or consecutive integers."""
    return name in _CHINESE_MEASUREMENTS or bool(_MEASUREMENT.fullmatch(_normalise_name(name)))
