"""Fast, exact explanations of Transformer text models.

The public names are listed in `__init__.pyi`; every submodule is private.
"""

import lazy_loader as _lazy_loader

# Names load on first use, so that `jaxplain --help` does not wait for JAX.
__getattr__, __dir__, __all__ = _lazy_loader.attach_stub(__name__, __file__)
