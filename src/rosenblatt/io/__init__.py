"""Readers of data files, the on-disk row cache, and safe writing of output files."""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
