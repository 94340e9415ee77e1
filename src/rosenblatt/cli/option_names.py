"""Rewrite the Python parameters in a message as command-line flags.

Code that both interfaces share names a parameter in backticks, as a Python caller writes it: `label=`,
`kernel='linear'` or `multi_label=False`.
"""

import ast
import re
import shlex

_PARAMETER_PATTERN = re.compile(r"`(?P<name>[a-z][a-z0-9_]*)=(?P<value>[^`]*)`")
_IRREGULAR_FLAGS = {("zero_based", "False"): "--one-based"}


def replace_parameters_with_flags(message: str) -> str:
    """Return the message with, for example, `multi_label=False` replaced by --no-multi-label."""
    return _PARAMETER_PATTERN.sub(_format_flag, message)


def _format_flag(match: re.Match[str]) -> str:
    name, value = match.group("name", "value")
    if (name, value) in _IRREGULAR_FLAGS:
        return _IRREGULAR_FLAGS[name, value]
    flag_name = name.replace("_", "-")
    if value == "False":
        return f"--no-{flag_name}"
    if value in ("", "True"):
        return f"--{flag_name}"
    if name == "missing" and value.startswith("["):  # A marker may contain a comma, so the flag is repeated.
        return " ".join(f"--missing {shlex.quote(marker)}" for marker in ast.literal_eval(value))
    if value.startswith("["):
        return f"--{flag_name} {_format_list(value)}"
    return f"--{flag_name} {_format_value(value)}"


def _format_value(python_value: str) -> str:
    """Return a Python literal as a shell word. Any other text is returned unchanged."""
    try:
        return shlex.quote(str(ast.literal_eval(python_value)))
    except ValueError, SyntaxError:
        return python_value


def _format_list(python_list: str) -> str:
    """Return a Python list literal as one comma-separated shell word. Any other text is returned unchanged."""
    try:
        return shlex.quote(",".join(map(str, ast.literal_eval(python_list))))
    except ValueError, SyntaxError:
        return python_list
