"""Train on a Dask cluster, by iterative parameter mixing."""

import lazy_loader

from rosenblatt.optional_dependencies import require_extra

require_extra("dask", "distributed")

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
