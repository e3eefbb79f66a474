"""A model's weights, which NumPy and MXNet share. All but the frozen base under adapters lie in one flat array."""

from collections.abc import Container, Iterable, Iterator, Mapping, Sequence

import numpy as np

from sockeye_lite.core.backend import Context, NDArray, host_view, mx, shared_with
from sockeye_lite.model.adapters import adapted_weights, is_adapter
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

    def __init__(self, layout: Layout, contexts: Iterable[Context], borrowed: Container[str] = ()) -> None:
        """The `borrowed` parameters are the very arrays that were loaded, and never written to. They need a CPU."""
        self.size = layout.size
        self.layout = Layout(each for each in layout.parameters if each.name not in borrowed)
        self._host = mx.nd.zeros(self.layout.size)
        self.flat = host_view(self._host)
        self._borrowed = [name for name in layout.starts if name in borrowed]
        views = self.layout.split(self.flat)
        self._arrays = {
            each.name: views[each.name] if each.name in views else np.empty(each.shape, np.float32)
            for each in layout.parameters
        }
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
        return self._arrays[name].astype(np.float32, copy=False)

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
        return self.layout.split(self._copies.get(context, self._host)) | self.borrowed_views()

    def borrowed_views(self) -> dict[str, NDArray]:
        return {name: shared_with(self._arrays[name]) for name in self._borrowed}

    def buffers(self) -> list[np.ndarray]:
        """Returns the host's arrays, which together hold all weights."""
        return [self.flat, *(self._arrays[name].view(np.uint8) for name in self._borrowed)]

    def halve(self) -> None:
        """Keeps the borrowed matrices that have adapters only in float16. A look-up then gives a copy."""
        halvable = adapted_weights(self)
        for name in self._borrowed:
            array = self._arrays[name]
            if name in halvable and max(array.max(), -array.min()) < np.finfo(np.float16).max:
                self._arrays[name] = array.astype(np.float16, copy=False)
            elif not array.flags.writeable:  # a view, which would keep a whole file in memory
                self._arrays[name] = array.copy()

    def load(self, values: Mapping[str, np.ndarray]) -> None:
        """Sets the weights that `values` names. Views of the borrowed ones among them are then outdated."""
        for name, array in self._arrays.items():
            if name in values and name in self._borrowed:
                self._arrays[name] = np.ascontiguousarray(values[name], array.dtype)
            elif name in values:
                array[...] = values[name]
        self.publish()

    def publish(self) -> None:
        for copy in self._copies.values():
            self._host.copyto(copy).wait_to_read()
