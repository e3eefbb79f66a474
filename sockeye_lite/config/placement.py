"""Places a run on the devices at hand, so that it keeps the bits of the workers that it began on."""

import functools
import logging
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import asdict, replace
from typing import Any

from sockeye_lite.config.plan import Plan
from sockeye_lite.core.backend import Context
from sockeye_lite.core.errors import InputError
from sockeye_lite.core.options import options_by_name
from sockeye_lite.core.plugins import PluginOptions
from sockeye_lite.core.seeds import derive_seed
from sockeye_lite.core.stateful import State
from sockeye_lite.core.workers import DeviceOptions
from sockeye_lite.model.config import ModelConfig
from sockeye_lite.model.network import Network
from sockeye_lite.ops.native import find_library, runs_natively, supported_instruction_sets
from sockeye_lite.training.distributed.communicator import Communicator
from sockeye_lite.training.distributed.shards import WorkerLayout, useful_shards
from sockeye_lite.training.fine_tuning import PretrainedOptions
from sockeye_lite.training.memory import shared_limit

logger = logging.getLogger(__name__)

_ROUND_ALIKE = {"avx2", "avx512", "neon"}  # they have fused multiply-adds, and the native operators sum in one order
_OPTIONS_WITH_BLAS = ("coverage_loss", "guided_alignment", "comparable_source", "plugin")


class Placement:
    """This rank's devices, and the layout whose result they compute. All ranks must create it together."""

    def __init__(
        self,
        plan: Plan,
        load: tuple[ModelConfig, float],
        communicator: Communicator,
        stored: State,
        layout: WorkerLayout | None,
    ) -> None:
        """`load` is the model, and the target tokens of a batch.

        `stored` is the training state of a resumed run. A new one may be given the `layout` of other devices.
        """
        self._plan, self._rank = plan, communicator.rank
        devices = _own_devices(plan.devices, communicator)
        if plan.update.reproducible:
            devices = _one_context_per_core(devices)
        self.layout = present = _layout_of(devices, communicator)
        if devices.use_cpu and min(devices.device_ids, default=-1) < 0:
            network, tokens, members = Network(load[0]), load[1] / communicator.size, plan.ensemble.ensemble_size
            shards_on = functools.partial(useful_shards, network, tokens, native=runs_natively(devices))
            self.layout = present = present.fitted(shards_on, members)
            layout = layout and layout.fitted(shards_on, members)
        if not (plan.run.reshard or plan.update.reproducible):
            self.layout = _stored_layout(stored, devices, communicator) or layout or present
            _log_kept_layout(*(each.of_member(plan.ensemble.ensemble_size) for each in (self.layout, present)))
        if (threads := self.layout.operator_threads(self._rank)) > 1 and devices.use_cpu:
            devices = replace(devices, device_ids=(0,), threads=threads)
        self.devices = devices if threads > 1 else _one_context_per_core(devices)

        self._kernels = sorted(set(communicator.gather_json(_kernels_of(self.devices))))
        self._calls_blas = _calls_blas(plan, self._kernels)
        self._warn_of_other_kernels(stored.get("kernels", ()))

    def members(self) -> Iterator[tuple[Plan, list[Context], WorkerLayout]]:
        """Yields the plan, the contexts and the layout of each member of the model. The first has the run's seeds."""
        plan, count, contexts = self._plan, self._plan.ensemble.ensemble_size, self.devices.contexts()
        share, cores = max(1, len(contexts) // count), self.devices.cores
        devices = replace(self.devices, threads=max(1, cores // count) if len(contexts) > 1 else cores)
        pretrained = PretrainedOptions() if self._rank else plan.pretrained  # rank 0 reads them for all
        for number in range(count):
            init, model = (derive_seed(plan.seeds.of(stream), "member", number) for stream in ("init", "model"))
            seeds = replace(plan.seeds, init_seed=init, model_seed=model) if number else plan.seeds
            own = [contexts[(number * share + place) % len(contexts)] for place in range(share)]
            yield replace(plan, devices=devices, pretrained=pretrained, seeds=seeds), own, self.layout.of_member(count)

    @property
    def decoding_batches(self) -> dict[str, Any]:
        """The keywords of `Validation` that keep the ranks at hand from deciding which lines share a batch."""
        if not self._calls_blas:
            return {}
        return {"one_by_one": True} if self._plan.update.reproducible else {"parts": len(self.layout.contexts)}

    @property
    def decoding_devices(self) -> DeviceOptions:
        """Those for validation. Where a translation can depend on its batch, the layout's workers share the lines."""
        contexts, cores = self.layout.of_rank(self._rank)
        if not (self._calls_blas and self.devices.use_cpu):
            return self.devices
        return replace(self.devices, device_ids=tuple(range(contexts)), threads=cores)

    def record(self) -> State:
        """Returns what a resumed run needs to find in the training state."""
        return {"layout": asdict(self.layout), "kernels": self._kernels}

    def _warn_of_other_kernels(self, before: Sequence[str]) -> None:
        every = dict.fromkeys([*before, *self._kernels])
        if len(every) > 1 and (self._calls_blas or not every.keys() <= _ROUND_ALIKE):
            logger.warning(
                "This run computes with %s, which round differently. Its result may differ in the last bits from that "
                "of a run on one of them.",
                " and with ".join(every),
            )


def present_layout(devices: DeviceOptions, communicator: Communicator) -> WorkerLayout:
    """Returns the layout that a new run with these options would begin on."""
    return _layout_of(_own_devices(devices, communicator), communicator)


def check_ranks_agree(plan: Plan, fingerprints: Mapping[str, str], communicator: Communicator) -> None:
    """Refuses ranks that differ in more than their devices and where their files lie."""
    local = options_by_name([DeviceOptions, PluginOptions])
    own = {each.flag: value for each, value in plan.flags() if not each.path and each.name not in local}
    first, *others = communicator.gather_json(own | {f"the {name}": value for name, value in fingerprints.items()})
    for rank, other in enumerate(others, 1):
        for key, value in first.items():
            if other.get(key) != value:
                raise InputError(f"The ranks differ: {key} is {value} on rank 0, but {other.get(key)} on rank {rank}.")


def _own_devices(devices: DeviceOptions, communicator: Communicator) -> DeviceOptions:
    """Gives a rank its share of the host's cores and GPUs."""
    cores = communicator.own_cores()  # all ranks take part, also those that were given --threads
    return replace(devices, threads=devices.threads or cores).chosen(communicator.local_rank())


def _one_context_per_core(devices: DeviceOptions) -> DeviceOptions:
    """For operators that get one thread each, where a single context would get them all."""
    return replace(devices, device_ids=(-1,)) if devices.use_cpu and len(devices.device_ids) == 1 else devices


def _layout_of(devices: DeviceOptions, communicator: Communicator) -> WorkerLayout:
    layout = WorkerLayout.gathered(len(devices.context_ids), devices.cores, communicator)
    return replace(layout, memory=shared_limit(communicator)[0])


def _stored_layout(stored: State, devices: DeviceOptions, communicator: Communicator) -> WorkerLayout | None:
    if not stored or stored["options"].get("reproducible"):
        return None
    if stored["layout"]:
        return WorkerLayout(**stored["layout"])
    begun = DeviceOptions.pick(stored["options"])  # an upgraded state shows only as much as its flags gave
    if devices.use_cpu:
        devices = replace(devices, threads=begun.threads or devices.threads, device_ids=begun.device_ids)
    return replace(_layout_of(devices, communicator), memory=stored["memory"])


def _log_kept_layout(kept: WorkerLayout, present: WorkerLayout) -> None:
    message = "The run keeps the %d shard(s) that it began with, so that its result does not change."
    if sum(present.cores) > sum(kept.cores) or len(present.cores) > len(kept.cores):
        logger.warning(f"{message} Some cores stay idle. --reshard uses them, and rounds anew.", sum(kept.contexts))
    elif present.contexts != kept.contexts:
        logger.info(message, sum(kept.contexts))


def _kernels_of(devices: DeviceOptions) -> str:
    """Names what a rank computes with."""
    if not devices.use_cpu:
        return "a GPU"
    return (
        find_library()[0] if runs_natively(devices) else f"the reference operators on {supported_instruction_sets()[0]}"
    )


def _calls_blas(plan: Plan, kernels: Sequence[str]) -> bool:
    """Says whether a run may leave products to a BLAS, whose sums follow the processor and the shape of a batch."""
    values = plan.recorded()
    return any(map(values.get, _OPTIONS_WITH_BLAS)) or not {*kernels} <= {*_ROUND_ALIKE, "portable"}
