"""The options of training on comparable text."""

from dataclasses import dataclass

from sockeye_lite.core.errors import InputError
from sockeye_lite.core.options import Options, option

_NEEDED = "comparable_source"


@dataclass(frozen=True)
class ComparableOptions(Options):
    """Comparable text"""

    comparable_source: tuple[str, ...] = option(
        (), "Unaligned source sentences, from which the model mines more pairs as it learns.", path=True
    )
    comparable_target: tuple[str, ...] = option((), "Unaligned target sentences.", path=True)
    comparable_documents: bool = option(
        False, "Search only within document N of both sides, as mine --documents does.", needs=_NEEDED, fixed=True
    )
    comparable_interval: int = option(1, "Mine after every so many epochs.", minimum=1, needs=_NEEDED)
    comparable_threshold: float | None = option(
        None, "The lowest score of a mined pair. Default: it is inferred each time.", needs=_NEEDED
    )
    comparable_threshold_step: float = option(
        0.0, "Each round of mining raises the threshold by this much more. Below 0, it lowers it.", needs=_NEEDED
    )

    def __post_init__(self) -> None:
        super().__post_init__()
        if bool(self.comparable_source) != bool(self.comparable_target):
            raise InputError("Give --comparable-source and --comparable-target together.")
