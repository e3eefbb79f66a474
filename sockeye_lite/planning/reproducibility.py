"""Knows where a run's bits follow the processor, and says so when a run resumes on another kind."""

import logging
from collections.abc import Sequence

from sockeye_lite.core.workers import DeviceOptions
from sockeye_lite.ops.native import Unavailable, find_library, supported_instruction_sets
from sockeye_lite.planning.plan import Plan

logger = logging.getLogger(__name__)

_ROUND_ALIKE = {"avx2", "avx512"}  # both have fused multiply-adds, and the native operators sum in one order
_OPTIONS_WITH_BLAS = ("copy", "coverage_loss", "guided_alignment", "comparable_source", "plugin")


def kernels_of(devices: DeviceOptions) -> str:
    """Names what a rank computes with. `devices` have been chosen."""
    if not devices.use_cpu:
        return "a GPU"
    try:
        if devices.kernels != "reference":
            return find_library()[0]
    except Unavailable:
        pass
    return f"the reference operators on {supported_instruction_sets()[0]}"


def calls_blas(plan: Plan, kernels: Sequence[str]) -> bool:
    """Says whether a run may leave products to a BLAS, whose sums follow the processor and the shape of a batch."""
    values = plan.recorded()
    averages = values.get("rnn_decoder_state_init") == "avg"
    return averages or any(map(values.get, _OPTIONS_WITH_BLAS)) or not {*kernels} <= {*_ROUND_ALIKE, "portable"}


def warn_of_other_kernels(plan: Plan, before: Sequence[str], now: Sequence[str]) -> None:
    """Takes the kernels of all ranks. A state of format 1 names none."""
    every = {*before, *now}
    if len(every) > 1 and (calls_blas(plan, now) or not every <= _ROUND_ALIKE):
        logger.warning(
            "This run computes with %s, which round differently. Its result may differ in the last bits from that of a "
            "run on one of them.",
            " and with ".join(dict.fromkeys([*before, *now])),
        )
