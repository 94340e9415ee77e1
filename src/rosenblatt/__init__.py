"""The perceptron, exact to the textbook and fast on real files."""

import lazy_loader

# This import registers a fork handler, which must happen before any fork.
from rosenblatt import forking as _forking  # noqa: F401

# __init__.pyi lists the public names. Each is imported on first access, which keeps start-up fast.
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
