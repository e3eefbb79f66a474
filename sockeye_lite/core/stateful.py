"""The one interface through which parts of a run are saved and restored."""

from typing import Any

# JSON values, NumPy arrays, and dictionaries of these.
State = dict[str, Any]


class Stateful:
    """Saves the attributes named in `saved`. A part with more to do overrides both methods."""

    saved: tuple[str, ...] = ()

    def state_dict(self) -> State:
        return {name: getattr(self, name) for name in self.saved}

    def load_state_dict(self, state: State) -> None:
        for name in self.saved:
            if name in state:
                setattr(self, name, state[name])
