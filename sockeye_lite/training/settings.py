"""The options of a `TrainingModel`."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

from sockeye_lite.core.errors import InputError, name_some, suggestion
from sockeye_lite.core.options import Options, Pattern, option
from sockeye_lite.core.seeds import derive_seed
from sockeye_lite.core.workers import DeviceOptions
from sockeye_lite.formats.loading import parameter_name
from sockeye_lite.model.adapters import is_adapter
from sockeye_lite.model.parameters import InitOptions
from sockeye_lite.ops.native import runs_natively
from sockeye_lite.training.fine_tuning import PretrainedOptions
from sockeye_lite.training.optimizers import OPTIMIZERS
from sockeye_lite.training.weight_update import OptimizerOptions


@dataclass(frozen=True)
class SeedOptions(Options):
    """Randomness"""

    seed: int = option(13, "The three seeds below derive from this one.", fixed=True)
    data_seed: int | None = option(None, "For the order of batches.", fixed=True)
    init_seed: int | None = option(None, "For the initial weights.", fixed=True)
    model_seed: int | None = option(None, "For dropout.", fixed=True)

    def of(self, stream: str) -> int:
        """Returns the seed for `data`, `init` or `model`."""
        own: int | None = getattr(self, f"{stream}_seed")
        return derive_seed(self.seed, stream) if own is None else own


class _StoreType(str):
    def __init__(self, text: str) -> None:
        if text.startswith("dist"):
            raise InputError(
                f"--kvstore {text} is not supported. For several hosts, run: mpiexec -n N sockeye-lite-train ..."
            )
        if text not in ("device", "local"):
            raise ValueError("device or local")


@dataclass(frozen=True)
class UpdateOptions(Options):
    """Optimizer"""

    label_smoothing: float = option(0.1, "Probability that is spread over the other words.", minimum=0, below=1)
    word_dropout: tuple[float, float] = option(
        0.0, "Share of the source and target words that the model reads as <unk>.", minimum=0, below=1
    )
    concatenation: float = option(
        0.0,
        "Share of the pairs that training appends to another.",
        minimum=0,
        below=1,
        unless="guided_alignment",
        config_only=True,
    )
    softmax_samples: int | None = option(
        None,
        "Train the output layer on a batch's own words and this many others. Default: on all.",
        minimum=1,
        unless="transducer",
    )
    softmax_sampling: str = option(
        "uniform",
        "How those others are drawn. By frequency, the same number trains a better model.",
        choices=("uniform", "frequency"),
        needs="softmax_samples",
        config_only=True,
    )
    dtype: str | None = option(
        None,
        "For the factors of the large matrix products. Default: int16, or float32 without the native operators.",
        choices=("int16", "float32", "bfloat16"),
    )
    update_interval: int = option(1, "Batches whose gradients make one update.", minimum=1)
    reproducible: bool = option(False, "The same bits on any number of threads, contexts and ranks.")
    kvstore: _StoreType | None = option(
        None,
        "Sum over contexts in MXNet's store: device or local. Default: device on GPUs, shared memory on the CPU.",
        unless="reproducible",
    )
    fixed_param_names: tuple[str, ...] = option((), "Parameters that stay as they are, by exact name.", fixed=True)
    freeze: tuple[Pattern, ...] = option(
        (), "The same, by regular expressions that are searched in the names.", fixed=True
    )

    def frozen(self, names: Sequence[str]) -> set[str]:
        """Returns those of the parameter `names` that are not trained. With adapters, that is at least all others."""
        fixed = [name if name in names else parameter_name(name) for name in self.fixed_param_names]
        for name in fixed:
            if name not in names:
                raise InputError(f"--fixed-param-names: the model has no {name}.{suggestion(name, names)}")
        for pattern in self.freeze:
            if not any(map(pattern.finds, names)):
                raise InputError(
                    f"--freeze '{pattern}' matches no parameter. Names look like {name_some(list(names))}."
                )
        frozen = {name for name in names if name in fixed or any(each.finds(name) for each in self.freeze)}
        if any(map(is_adapter, names)):
            frozen |= {name for name in names if not is_adapter(name)}
        if len(frozen) == len(names):
            raise InputError("--freeze and --fixed-param-names leave no parameter to train.")
        return frozen


@dataclass(frozen=True)
class TrainingSettings:
    """The groups of options that make a `TrainingModel`."""

    update: UpdateOptions
    seeds: SeedOptions
    init: InitOptions
    pretrained: PretrainedOptions
    devices: DeviceOptions
    optimizer: OptimizerOptions
    update_rule: Options  # those of the chosen --optimizer

    @staticmethod
    def pick(values: object) -> "TrainingSettings":
        """Takes them from a mapping or namespace of flags. What is absent has its default."""
        if isinstance(values, TrainingSettings):
            return values
        update, devices, optimizer = (
            UpdateOptions.pick(values),
            DeviceOptions.pick(values),
            OptimizerOptions.pick(values),
        )
        return TrainingSettings(
            replace(update, dtype=update.dtype or ("int16" if runs_natively(devices) else "float32")),
            SeedOptions.pick(values),
            InitOptions.pick(values),
            PretrainedOptions.pick(values),
            devices,
            optimizer,
            OPTIMIZERS.options_type(optimizer.optimizer).pick(values),
        )
