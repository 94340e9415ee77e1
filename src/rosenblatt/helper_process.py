"""A fresh interpreter that runs function calls for this process. It exits when this process closes its pipe."""

import functools
import os
import pickle
import signal
import subprocess
import sys
import threading
import warnings
from collections.abc import Callable
from typing import Any, NamedTuple

_CALLBACK_NAMES = ("on_note", "on_warning")


class _Request(NamedTuple):
    """A function call. The callbacks in `callback_names` stay in the calling process."""

    function: Callable[..., Any]
    arguments: tuple[Any, ...]
    keywords: dict[str, Any]
    callback_names: list[str]
    working_directory: str


class _Response(NamedTuple):
    """The outcome of a call, with the warnings and callback messages that it emitted."""

    result: Any
    error: Exception | None
    warnings: list[Warning | str]
    callback_messages: dict[str, list[str]]


class _Helper:
    """A helper subprocess, with one pipe for requests and one for responses."""

    def __init__(self) -> None:
        request_reader, request_writer = os.pipe()
        response_reader, response_writer = os.pipe()
        program = f"from {__name__} import serve_requests; serve_requests({request_reader}, {response_writer})"
        environment = os.environ | {"PYTHONPATH": os.pathsep.join(sys.path)}
        self._process = subprocess.Popen(
            [sys.executable, "-c", program], pass_fds=(request_reader, response_writer), env=environment
        )
        os.close(request_reader)
        os.close(response_writer)
        self._requests = os.fdopen(request_writer, "wb")
        self._responses = os.fdopen(response_reader, "rb")
        self._lock = threading.Lock()

    def send_request(self, request: _Request) -> _Response:
        """Send the request, and block until its response arrives."""
        payload = pickle.dumps(request)
        with self._lock:
            try:
                pickle.dump(payload, self._requests)
                self._requests.flush()
                response: _Response = pickle.load(self._responses)
            except BaseException:
                # The next request must not receive this one's response.
                self._process.kill()
                _get_helper.cache_clear()
                raise
        return response


@functools.cache
def _get_helper(process_id: int) -> _Helper:
    """Return the helper of a process. A further fork must not share its parent's."""
    return _Helper()


def call_in_helper[Result](
    function: Callable[..., Result], arguments: tuple[Any, ...], keywords: dict[str, Any]
) -> Result:
    """Return the result of a call in the helper. Its notes, warnings and exception are repeated in this process."""
    callbacks = {name: keywords.pop(name) for name in _CALLBACK_NAMES if name in keywords}
    request = _Request(function, arguments, keywords, list(callbacks), os.getcwd())
    response = _get_helper(os.getpid()).send_request(request)
    for name, messages in response.callback_messages.items():
        for message in messages:
            callbacks[name](message)
    for warning in response.warnings:
        warnings.warn(warning, stacklevel=3)
    if response.error is not None:
        raise response.error
    return response.result


def serve_requests(request_descriptor: int, response_descriptor: int) -> None:
    """Run the helper's main loop: answer requests until the caller closes the request pipe."""
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # The caller handles Ctrl-C.
    with open(request_descriptor, "rb") as requests, open(response_descriptor, "wb") as responses:
        while requests.peek(1):
            response = _handle_request(pickle.load(requests))
            pickle.dump(response, responses)
            responses.flush()


def _handle_request(payload: bytes) -> _Response:
    """Run a pickled `_Request`, and capture its result, exception, warnings and callback messages."""
    result = None
    error = None
    messages: dict[str, list[str]] = {}
    with warnings.catch_warnings(record=True, action="always") as recorded:
        try:
            request: _Request = pickle.loads(payload)
            os.chdir(request.working_directory)
            callbacks = {name: messages.setdefault(name, []).append for name in request.callback_names}
            result = request.function(*request.arguments, **request.keywords, **callbacks)
        except Exception as raised:
            error = raised
    return _Response(result, error, [warning.message for warning in recorded], messages)
