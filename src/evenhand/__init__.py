"""Find a language model's bias, and know how sure that is.

The names in `__all__` are the public interface; the modules behind them may change.
"""

import lazy_loader

from evenhand._version import __version__ as __version__

# The public names stand in __init__.pyi, and are imported when first used: the command line
# starts through this file, and must print its help without loading numpy or pydantic.
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
