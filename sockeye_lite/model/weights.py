"""All of a model's weights in one flat array, which NumPy and MXNet share."""

from collections.abc import Iterable, Iterator, Mapping, Sequence

import numpy as np

from sockeye_lite.core.backend import Context, NDArray, host_view, mx
from sockeye_lite.model.parameters import Parameter

# Parameters start at multiples of this, so that a block of compressed gradients never spans two.
ALIGNMENT = 128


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

    def __init__(self, layout: Layout, contexts: Iterable[Context]) -> None:
        self.layout = layout
        self._host = mx.nd.zeros(layout.size)
        self.flat = host_view(self._host)
        self._arrays: dict[str, np.ndarray] = layout.split(self.flat)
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
        return self._arrays[name]

    def __iter__(self) -> Iterator[str]:
        return iter(self._arrays)

    def __len__(self) -> int:
        return len(self._arrays)

    def on(self, context: Context) -> dict[str, NDArray]:
        """Returns new views of the weights on a context, to which one replica may attach its own gradients."""
        return self.layout.split(self._copies.get(context, self._host))

    def load(self, values: Mapping[str, np.ndarray]) -> None:
        self.layout.fill(self.flat, values)
        self.publish()

    def publish(self) -> None:
        for copy in self._copies.values():
            self._host.copyto(copy).wait_to_read()
