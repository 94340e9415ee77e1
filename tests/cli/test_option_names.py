"""The command line prints the Python parameters in a message as flags."""

import pytest

from rosenblatt.cli.option_names import replace_parameters_with_flags


@pytest.mark.parametrize(
    ("parameter", "expected"),
    [
        ("`date_order=`", "--date-order"),
        ("`kernel='linear'`", "--kernel linear"),
        ("`force=True`", "--force"),
        ("`multi_label=False`", "--no-multi-label"),
        ("`zero_based=False`", "--one-based"),
        ("`ignore=['a b', 'c']`", "--ignore 'a b,c'"),
        ("max_iter=5", "max_iter=5"),
    ],
)
def test_parameter_becomes_flag(parameter, expected):
    assert replace_parameters_with_flags(f"Give {parameter}.") == f"Give {expected}."
