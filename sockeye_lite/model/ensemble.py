"""An ensemble that is trained in one run: its options, and how its members' weights share one params file."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from sockeye_lite.core.errors import InputError
from sockeye_lite.core.options import Options, option
from sockeye_lite.model.config import ModelOptions
from sockeye_lite.model.interfaces import DECODERS, ENCODERS

MAX_MEMBERS = 64
_STACK = r"([^:/]+)(?:/([1-9]\d{0,2}))?"
_MEMBER_NAME = re.compile(r"ensemble\.([1-9]\d?)\.(.+)")


class Architecture(str):
    """ENCODER:DECODER, or one name for both. A name may bring its number of layers, as in rnn/1:cnn.

    A last part of :transducer or :plain says whether the member has --transducer.
    """

    def __init__(self, text: str) -> None:
        match = re.fullmatch(rf"{_STACK}(?::{_STACK})??(?::(transducer|plain))?", text)
        if not match or match[1] not in ENCODERS or (match[3] or match[1]) not in DECODERS:
            raise ValueError(f"a form such as rnn, rnn:cnn or rnn/1:cnn/2, with names among {', '.join(ENCODERS)}")
        self.encoder, self.decoder = match[1], match[3] or match[1]
        self.layers = (match[2], match[4] if match[3] else match[2])
        self.transducer = None if match[5] is None else match[5] == "transducer"

    @classmethod
    def of(cls, options: ModelOptions, first: ModelOptions) -> "Architecture":
        """Describes a member of the ensemble that begins with `first`."""
        head = "" if options.transducer == first.transducer else ":transducer" if options.transducer else ":plain"
        return cls(f"{options.encoder}/{options.num_layers[0]}:{options.decoder}/{options.num_layers[1]}{head}")


@dataclass(frozen=True)
class EnsembleOptions(Options):
    """Model"""

    ensemble_size: int = option(
        1, "Train this many models side by side, which translate together.", minimum=1, maximum=MAX_MEMBERS, fixed=True
    )
    ensemble_architectures: tuple[Architecture, ...] = option(
        (),
        "Members take turns between the first's architecture and these, such as cnn or rnn/1:cnn/2:transducer.",
        fixed=True,
    )

    def __post_init__(self) -> None:
        super().__post_init__()
        if len(self.ensemble_architectures) >= self.ensemble_size:
            needed = len(self.ensemble_architectures) + 1
            raise InputError(f"These --ensemble-architectures need an --ensemble-size of at least {needed}.")

    def member_options(self, num_layers: tuple[int, int]) -> list[dict[str, Any]]:
        """Returns the model options in which each member differs from the first, whose `num_layers` are the default."""
        turns: list[dict[str, Any]] = [{}]
        for each in self.ensemble_architectures:
            layers = [own or default for own, default in zip(each.layers, num_layers, strict=True)]
            head = {} if each.transducer is None else {"transducer": each.transducer}
            turns.append({"encoder": each.encoder, "decoder": each.decoder, "num_layers": layers, **head})
        return [turns[number % len(turns)] for number in range(self.ensemble_size)]


def join_members(members: Sequence[Mapping[str, np.ndarray]]) -> dict[str, np.ndarray]:
    """Returns all members' weights in one mapping. The second member's names begin with `ensemble.2.`."""
    return {
        (f"ensemble.{number}.{name}" if number > 1 else name): array
        for number, weights in enumerate(members, 1)
        for name, array in weights.items()
    }


def split_members(weights: Mapping[str, np.ndarray]) -> list[Mapping[str, np.ndarray]]:
    """Undoes `join_members`. The weights of a single model come back as they are."""
    members: dict[int, dict[str, np.ndarray]] = {}
    if not any(map(_MEMBER_NAME.fullmatch, weights)):
        return [weights]
    for name, array in weights.items():
        match = _MEMBER_NAME.fullmatch(name)
        members.setdefault(int(match[1]) if match else 1, {})[match[2] if match else name] = array
    return [members.get(number, {}) for number in range(1, max(members) + 1)]
