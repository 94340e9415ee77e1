"""The public functions that work on files and models. Each command calls one of them.

A function that takes or trains a model selects its `Task` from `rosenblatt.tasks.registry`, and delegates to it.
"""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
