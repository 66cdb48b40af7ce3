"""An engine for a server, where a wait for the compiler costs more than some padding."""

from collections.abc import Sequence

from jaxplain.basics.platforms import platform
from jaxplain.runtime.engine import Engine
from jaxplain.runtime.packing import Bucket, best_fit

_WIDEST_SHARED_ROW = 128


class SteadyEngine(Engine):
    """One text and many run in the same programs: a row at a time, whose width is a power of two."""

    def _packed(self, lengths: Sequence[int]) -> list[Bucket]:
        narrowest = platform().narrowest_row // 2
        return best_fit(
            lengths, min(max(narrowest, 1 << (sum(lengths) - 1).bit_length()), _WIDEST_SHARED_ROW)
        )

    def _are_few(self, lengths: Sequence[int]) -> bool:
        return True
