"""The head of a neural transducer, which writes a target by editing its source from left to right.

Like hard monotonic attention (Wu and Cotterell, 2019), it sums over all alignments, and so it gives each next token a
probability as other heads do. Its actions are those of Makarov and Clematide (2018); ops/lattice.py has them.
Two lattices are trained. The first sees only the source, and tells the decoder where it probably stands and whether it
has just copied. The second sees the decoder's output too, and makes the prediction.
Shapes: S source rows, T target rows or hypotheses, L the longest source, V tokens.
"""

from collections.abc import Callable

import numpy as np

from sockeye_lite.core.backend import Symbol, mx
from sockeye_lite.model.config import ModelConfig
from sockeye_lite.model.copying import CopyInputs
from sockeye_lite.model.heads import Feed, HeadStep, OutputHead, Prediction
from sockeye_lite.model.interfaces import Decoder, Step, StepOutput
from sockeye_lite.model.layers import LayerNorm, Linear
from sockeye_lite.model.parameters import Parameter, Scope
from sockeye_lite.ops import Packing, Rows, lattice
from sockeye_lite.ops.lattice import Choices, Trace, Written
from sockeye_lite.tokenization.sentences import Sentences
from sockeye_lite.tokenization.tokenizer_set import TokenizerSet

_GUIDE_WEIGHT = 0.3  # of the first lattice's loss


class TransducerInputs(CopyInputs):
    def __init__(self, config: ModelConfig, tokenizers: TokenizerSet | None) -> None:
        super().__init__(config, tokenizers)
        special, inserted = self._target.special, config.data.inserted_ids
        self._bans = np.zeros(len(self._target) + len(lattice.ACTIONS), np.float32)
        if config.data.only_inserts:
            self._bans[: len(self._target)] = lattice.BANNED * bool(inserted)
            self._bans[list(inserted)] = 0
            self._bans[[len(self._target) + action for action in (lattice.REPLACE, lattice.DELETE)]] = lattice.BANNED
        self._bans[[special.eos, *special.never_generated]] = lattice.BANNED

    def for_source(self, source: Sentences, ids: np.ndarray, packing: Packing, before: int) -> Feed:
        feed = super().for_source(source, ids, packing, before)
        is_known = feed["copyable"].ids[packing.mask > 0] != self._target.special.unk
        return feed | {"edit_bans": self._bans, "edit_copyable": is_known.astype(np.float32)[:, None]}


class TransducerHead(OutputHead):
    """It needs only the encoder's and the decoder's outputs, so it serves every architecture."""

    inputs_type = TransducerInputs
    points = has_own_output_layer = True

    def __init__(self, scope: Scope, config: ModelConfig, widths: tuple[int, int], tied_to: Parameter | None) -> None:
        super().__init__(scope, config, widths, tied_to)
        (memory_width, width), embedding_width = widths, config.word_widths[1]
        self._words = config.data.target_vocab_size
        scope = scope / "decoder" / "transducer"
        self._memory_norm, self._norm = LayerNorm(scope / "memory_norm", memory_width), LayerNorm(scope / "norm", width)
        self._guide, self._key = (Linear(scope / name, memory_width, width) for name in ("guide", "key"))
        self._query = Linear(scope / "query", width, width, bias=False)
        self._place = Linear(scope / "place", memory_width, embedding_width, bias=False)
        self._last_action = (scope / "last_action").table("weight", lattice.EMITTING + 1, embedding_width)
        self._action_weight = (scope / "actions").table("weight", len(lattice.ACTIONS), width)
        self._action_bias = (scope / "actions").vector("bias", len(lattice.ACTIONS))

    def start(self, memory: Symbol, source: Rows) -> tuple[list[Symbol], list[Symbol]]:
        return self._constants(memory), [lattice.first_state(source, self._words) for _ in range(2)]

    def _constants(self, memory: Symbol) -> list[Symbol]:
        """Returns the output layer's weight and bias, the first lattice's logits, the keys, the vector that stands
        for each place, and which places can be copied.
        """
        assert self.bias
        memory = self._memory_norm(memory)
        weight = mx.sym.concat(self.weight.symbol, self._action_weight.symbol, dim=0)
        bias = mx.sym.concat(self.bias.symbol, self._action_bias.symbol, dim=0) + mx.sym.var("edit_bans")
        guide_logits, copyable = self._logits(self._guide(memory), weight, bias), mx.sym.var("edit_copyable")
        return [weight, bias, guide_logits, self._key(memory), self._place(memory), copyable]

    def _logits(self, hidden: Symbol, weight: Symbol, bias: Symbol) -> Symbol:
        return self._ops.linear(self._ops.activation(hidden, "tanh"), weight, bias, self._words + len(lattice.ACTIONS))

    def _guided(self, embedded: Symbol, trace: Trace, places: Symbol) -> Symbol:
        return embedded + mx.sym.take(places, trace.places) + mx.sym.take(self._last_action.symbol, trace.actions)

    def _joined(self, hidden: Symbol, keys: Symbol, cells: Rows) -> Symbol:
        """Returns the sum of query and key for each cell."""
        queries = mx.sym.take(self._query(self._norm(hidden)), cells.input("target_rows"))
        return queries + mx.sym.take(keys, cells.input("source_rows"))

    def predict(self, decoder: Decoder, embedded: Symbol, target: Rows, memory: Symbol, source: Rows) -> Prediction:
        weight, bias, guide_logits, keys, places, copyable = self._constants(memory)
        cells = Rows("cells", training=target.training)
        labels = Written(*map(mx.sym.var, ("labels", "copy_generable", "copy_places")))

        def loss(logits: Symbol, rows: str, smoothing: float) -> tuple[Symbol, Symbol, Trace]:
            return self._ops.lattice_loss(
                Choices(logits, cells.input(rows), copyable), labels, target, source, self._words, smoothing
            )

        guide_loss, _, trace = loss(guide_logits, "by_source", 0)
        hidden = decoder(self._guided(embedded, trace, places), target, memory, source)

        def own_loss(smoothing: float) -> tuple[Symbol, Symbol]:
            total, scores, _ = loss(self._logits(self._joined(hidden, keys, cells), weight, bias), "by_cell", smoothing)
            return total + guide_loss * _GUIDE_WEIGHT, scores

        return Prediction(hidden, own_loss)

    def step(
        self,
        decode: Callable[[Symbol], StepOutput],
        embedded: Symbol,
        constants: list[Symbol],
        state: list[Symbol],
        step: Step,
    ) -> HeadStep:
        """The scores are the log-probabilities of writing each token (T, V), and of copying from each place (T, L)."""
        (weight, bias, guide_logits, keys, places, copyable), cells = constants, Rows("cells")
        last = Written(*map(mx.sym.var, ("last_ids", "copy_generable", "copy_previous")))

        def advance(logits: Symbol, rows: str, own_state: Symbol) -> tuple[Symbol, list[Symbol], Trace]:
            return self._ops.lattice_step(
                Choices(logits, cells.input(rows), copyable), own_state, step.parents, last, step.source, self._words
            )

        guide_state, _, trace = advance(guide_logits, "by_source", state[0])
        output = decode(self._guided(embedded, trace, places))
        logits = self._logits(self._joined(output.hidden, keys, cells), weight, bias)
        own_state, chances, _ = advance(logits, "by_cell", state[1])
        return HeadStep(output, lambda _: [mx.sym.log(each + 1e-37) for each in chances], [guide_state, own_state])
