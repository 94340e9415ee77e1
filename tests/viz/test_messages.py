"""Messages are translated by key."""

import pickle
import string

import pytest

from rosenblatt.messages import ENGLISH_TEMPLATES, Message
from rosenblatt.viz.chinese import MESSAGE_TEMPLATES
from rosenblatt.viz.language import Translator


def get_field_names(template):
    return {name for _, name, _, _ in string.Formatter().parse(template) if name}


@pytest.mark.parametrize("key", sorted(ENGLISH_TEMPLATES | MESSAGE_TEMPLATES))
def test_translation_uses_known_values(key):
    assert get_field_names(MESSAGE_TEMPLATES[key]) <= get_field_names(ENGLISH_TEMPLATES[key])


def test_values_do_not_affect_translation():
    message = pickle.loads(pickle.dumps(Message("label", column="a: {b}", details="x")))
    assert message == "Label 'a: {b}': x"
    assert Translator("zh").translate_message(message) == "标签 'a: {b}'：x"
