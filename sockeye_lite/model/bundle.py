"""`ModelBundle`: a whole model. Training makes one, inference takes one, and a file format reads or writes one."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from sockeye_lite import constants as C
from sockeye_lite.core.errors import InputError
from sockeye_lite.model.adapters import merge_adapters
from sockeye_lite.model.config import ModelConfig
from sockeye_lite.model.network import Network
from sockeye_lite.model.parameters import require_fit
from sockeye_lite.model.probes import UnitSetting
from sockeye_lite.tokenization.tokenizer_set import TokenizerSet


@dataclass(frozen=True, eq=False)
class ModelBundle:
    config: ModelConfig  # the architecture spec
    tokenizers: TokenizerSet
    weights: Mapping[str, np.ndarray]
    generation: Mapping[str, Any] = field(default_factory=dict)  # its defaults for the search flags of translate
    # The small files of the model that this one descends from, by name, which an export back to its format needs.
    originals: Mapping[str, bytes] = field(default_factory=dict)
    generation_origin: str = "The model's generation settings"  # where `generation` is stored, for messages
    others: Sequence["ModelBundle"] = ()  # the further members of an ensemble, of which this is the first

    @property
    def members(self) -> list["ModelBundle"]:
        """The single models of an ensemble, or else only this one. All have its tokenizers and search settings."""
        return [replace(self, config=each.config, weights=each.weights, others=()) for each in (self, *self.others)]

    def small_files(self) -> dict[str, bytes]:
        """Returns the tokenizers and the originals, as files of a model folder or a training state."""
        return self.tokenizers.to_files() | {C.ORIGINAL_PREFIX + name: each for name, each in self.originals.items()}

    def merged(self) -> "ModelBundle":
        """Returns the same model with its adapters, if it has any, merged into plain weights."""
        if not self.config.adapters.lora_rank:
            return self
        weights = merge_adapters(self.weights, self.config.adapters)
        return replace(self, config=self.config.without_adapters(), weights=weights)

    def untied_by_vocab(self) -> "ModelBundle":
        """Returns the same model with a source embedding of its own, if one matrix serves two vocabularies.

        Marian allows that. A row then stands for two unrelated tokens, and neither vocabulary could grow.
        """
        options, tokenizers = self.config.options, self.tokenizers
        if not options.ties_embeddings or tokenizers.source_vocab == tokenizers.target_vocab:
            return self
        untied = replace(options, weight_tying=options.ties_output, weight_tying_type="trg_softmax")
        network = Network(replace(self.config, options=untied))
        weights = {**self.weights, network.source_table.name: self.weights[network.target_table.name]}
        return replace(self, config=network.config, weights=weights)

    def with_units_set(self, settings: tuple[UnitSetting, ...]) -> "ModelBundle":
        """Returns the same model with these of its units held at a value."""
        return replace(self, config=replace(self.config, unit_settings=settings)) if settings else self

    def require_consistent(self, origin: str) -> None:
        """Refuses vocabularies or weights that do not fit the config. `origin` names the model in messages."""
        data = self.config.data
        expected = (data.source_vocab_size, data.target_vocab_size, *data.factor_vocab_sizes)
        found = tuple(len(tokenizer.vocab) for tokenizer in self.tokenizers.columns)
        if found != expected:
            raise InputError(f"The vocabularies in {origin} have {found} entries, but its config says {expected}.")
        require_fit(self.weights, Network(self.config).parameters, origin)
        for number, other in enumerate(self.others, 2):
            other.require_consistent(f"member {number} of {origin}")


def originals_among(files: Mapping[str, bytes]) -> dict[str, bytes]:
    """Returns the originals among what `ModelBundle.small_files` gave."""
    return {name.removeprefix(C.ORIGINAL_PREFIX): files[name] for name in files if name.startswith(C.ORIGINAL_PREFIX)}
