"""Chooses between the native decoder and MXNet's graphs."""

import logging
from collections.abc import Sequence

from sockeye_lite.core.errors import InputError
from sockeye_lite.core.workers import DeviceOptions
from sockeye_lite.inference.engine import Engine
from sockeye_lite.inference.graph_engine import GraphEngine
from sockeye_lite.inference.native import library
from sockeye_lite.inference.native.engine import NativeEngine
from sockeye_lite.model.bundle import ModelBundle
from sockeye_lite.model.transformer import TransformerDecoder, TransformerEncoder
from sockeye_lite.model.weights import Weights
from sockeye_lite.ops.native import Unavailable, find_library

logger = logging.getLogger(__name__)

_MAX_COPIED_WEIGHTS = 2**25  # 134 MB. The graphs share the weights of a model in training, and copy nothing


def create_engine(models: Sequence[ModelBundle], devices: DeviceOptions, dtype: str) -> Engine:
    """Returns the native engine wherever it can run these models. Only that one computes in int8."""
    devices = devices.chosen()
    if reason := _why_graphs_are_needed(models, devices):
        if dtype != "float32":
            raise InputError(f"--dtype {dtype} needs the native decoder, but {reason}.")
        return GraphEngine(models, devices)
    logger.info("Kernels: native, built for %s. The decoder computes in %s.", find_library()[0], dtype)
    return NativeEngine(models, devices, dtype)


def _why_graphs_are_needed(models: Sequence[ModelBundle], devices: DeviceOptions) -> str | None:
    """Any feature of a model that the native decoder lacks is named here. For one call, see `Engine.with_graphs`."""
    if any(model.config.options.stacks != (TransformerEncoder, TransformerDecoder) for model in models):
        return "that runs only models whose encoder and decoder are both Transformers"
    if any(model.config.options.copy for model in models):
        return "that cannot run a model that was trained with --copy"
    if any(model.config.unit_settings for model in models):
        return "that cannot follow --set-units"
    if any(isinstance(model.weights, Weights) and model.weights.size > _MAX_COPIED_WEIGHTS for model in models):
        return "that would need a copy of a large model in training"
    if devices.kernels == "reference":
        return "--kernels reference turns it off"
    if not devices.use_cpu:
        return "that runs only on the CPU. Add --use-cpu"
    try:
        library.load()
    except Unavailable as reason:
        return str(reason)
    return None
