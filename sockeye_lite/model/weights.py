"""A model's weights, which NumPy and MXNet share. All but those that may be halved lie in one flat array."""

from collections.abc import Container, Iterable, Iterator, Mapping, Sequence

import numpy as np

from sockeye_lite.core import bfloat16
from sockeye_lite.core.backend import Context, NDArray, host_view, mx, to_device
from sockeye_lite.model.adapters import is_adapter
from sockeye_lite.model.parameters import Parameter

# Parameters start at multiples of this, so that a block of compressed gradients never spans two.
ALIGNMENT = 128
_HALF = np.float16  # MXNet's extensions cannot take bfloat16, so this type carries its bits


class Layout:
    """Where each parameter lies in a flat array."""

    def __init__(self, parameters: Iterable[Parameter]) -> None:
        self.parameters = list(parameters)
        self.starts: dict[str, int] = {}
        self.size = 0
        for parameter in self.parameters:
            self.starts[parameter.name] = self.size
            self.size += -(-parameter.size // ALIGNMENT) * ALIGNMENT

    def split(self, flat: NDArray) -> dict[str, NDArray]:
        """Returns each parameter's view of a flat NumPy or MXNet array, by name."""
        return {
            each.name: flat[self.starts[each.name] : self.starts[each.name] + each.size].reshape(each.shape)
            for each in self.parameters
        }

    def fill(self, flat: np.ndarray, values: Mapping[str, np.ndarray]) -> None:
        """Copies in those of `values` that have a place here."""
        for name, view in self.split(flat).items():
            if name in values:
                view[...] = values[name]


class Weights(Mapping[str, np.ndarray]):
    """Live views of the weights by name.

    CPU contexts read the host's array itself. Each GPU has a copy, which `publish` brings up to date.
    """

    def __init__(self, layout: Layout, contexts: Iterable[Context], halvable: Container[str] = ()) -> None:
        """The `halvable` parameters lie outside the flat array, so that `halve` can replace them. They need a CPU."""
        self.size = layout.size
        self.layout = Layout(each for each in layout.parameters if each.name not in halvable)
        self._host = mx.nd.zeros(self.layout.size)
        self.flat = host_view(self._host)
        self._halvable = {each.name: mx.nd.zeros(each.shape) for each in layout.parameters if each.name in halvable}
        views = self.layout.split(self.flat) | {name: host_view(array) for name, array in self._halvable.items()}
        self._arrays: dict[str, np.ndarray] = {name: views[name] for name in layout.starts}
        self._copies = {each: self._host.copyto(each) for each in contexts if each.device_type != "cpu"}

    @classmethod
    def holding(
        cls, values: Mapping[str, np.ndarray], parameters: Iterable[Parameter], contexts: Sequence[Context]
    ) -> "Weights":
        """Returns weights with these values. The `Weights` of a model in training are shared rather than copied."""
        if isinstance(values, Weights) and all(
            each.device_type == "cpu" or each in values._copies for each in contexts
        ):
            return values
        weights = cls(Layout(parameters), contexts)
        weights.load(values)
        return weights

    def __getitem__(self, name: str) -> np.ndarray:
        array = self._arrays[name]
        return bfloat16.widen(array.view(np.uint16)) if array.dtype == _HALF else array

    def __contains__(self, name: object) -> bool:
        return name in self._arrays

    def __iter__(self) -> Iterator[str]:
        return iter(self._arrays)

    def __len__(self) -> int:
        return len(self._arrays)

    @property
    def base(self) -> dict[str, np.ndarray]:
        """The frozen weights under the adapters, which a run stores only once. A model without adapters has none."""
        return {name: self[name] for name in self if not is_adapter(name)} if any(map(is_adapter, self)) else {}

    @property
    def changing(self) -> dict[str, np.ndarray]:
        """All weights but the `base`, which are those that a checkpoint holds."""
        return {name: self[name] for name in self if is_adapter(name)} or dict(self)

    def on(self, context: Context) -> dict[str, NDArray]:
        """Returns new views of the weights on a context, to which one replica may attach its own gradients."""
        return self.layout.split(self._copies.get(context, self._host)) | self.halvable_views()

    def halvable_views(self) -> dict[str, NDArray]:
        return {name: array.detach() for name, array in self._halvable.items()}

    def buffers(self) -> list[np.ndarray]:
        """Returns the host's arrays, which together hold all weights."""
        return [self.flat, *(self._arrays[name].view(np.uint8) for name in self._halvable)]

    def halve(self) -> None:
        """Keeps the halvable parameters only in bfloat16. A look-up then gives a copy, and old views are outdated."""
        for name in self._halvable:
            self._halvable[name] = to_device(_halved(self[name]), mx.cpu())
            self._arrays[name] = host_view(self._halvable[name])

    def load(self, values: Mapping[str, np.ndarray]) -> None:
        for name, array in self._arrays.items():
            if name in values:
                array[...] = _halved(values[name]) if array.dtype == _HALF else values[name]
        self.publish()

    def publish(self) -> None:
        for copy in self._copies.values():
            self._host.copyto(copy).wait_to_read()


def _halved(values: np.ndarray) -> np.ndarray:
    return bfloat16.narrow(np.asarray(values, np.float32)).view(_HALF)
