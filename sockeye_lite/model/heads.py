"""Output heads, which turn the decoder's output into a token's probability. Shapes: T rows, D width, V tokens."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from sockeye_lite.core.backend import Symbol, mx
from sockeye_lite.core.seeds import generator
from sockeye_lite.data_io.batching import Pairs
from sockeye_lite.data_io.iterator import BaseParallelSampleIter
from sockeye_lite.model.config import ModelConfig
from sockeye_lite.model.interfaces import Decoder, Step, StepOutput
from sockeye_lite.model.parameters import Parameter, Scope
from sockeye_lite.ops import Operators, Packing, Rows
from sockeye_lite.tokenization.sentences import Sentences
from sockeye_lite.tokenization.tokenizer_set import TokenizerSet

Feed = dict[str, Any]  # a graph's inputs by name: arrays, and a `Packing` for each `Rows`
Augmentation = Callable[[Pairs, int], Pairs]

_SIZE_STEP = 64  # each size needs a graph of its own, so there are few
_UNSEEN_COUNT = 0.3  # so that every token can be drawn


def sampling_weights(targets: Sentences, vocab_size: int) -> np.ndarray:
    """Returns each token's count in `targets` to the power of 3/4 (Mikolov et al., 2013), (vocab_size,)."""
    roots = np.sqrt(np.bincount(targets.ids[:, 0], minlength=vocab_size) + _UNSEEN_COUNT)
    return np.asarray(roots * np.sqrt(roots))  # unlike a power, a root has the same bits on every processor


@dataclass(frozen=True)
class SampledVocab:
    """All target tokens of a batch, and a sample of the others as negatives."""

    ids: np.ndarray  # (N,), rising
    log_weights: np.ndarray  # (N,): ln of how many tokens each stands for, which makes the softmax's sum unbiased

    @classmethod
    def draw(
        cls,
        batch: Pairs,
        vocab_size: int,
        added_labels: int | Sequence[int],
        samples: int,
        seed: int,
        weights: np.ndarray | None = None,
    ) -> "SampledVocab | None":
        """Draws at least `samples` negatives, or returns None if that leaves no token out. `added_labels` hold </s>.

        The draw is uniform, or in proportion to `weights` (vocab_size,).
        """
        used = np.zeros(vocab_size, bool)
        used[batch.target.ids[:, 0]] = used[np.array(added_labels)] = True
        own, others = np.flatnonzero(used), np.flatnonzero(~used)
        count = math.ceil((len(own) + samples) / _SIZE_STEP) * _SIZE_STEP - len(own)
        if count >= len(others):
            return None
        random = generator(seed, "shortlist")
        if weights is None:
            places, stands_for = random.permutation(len(others))[:count], np.full(count, len(others) / count)
        else:
            places, stands_for = _priority_sample(weights[others], count, random)
        log_weights = np.zeros(vocab_size, np.float32)
        log_weights[others[places]] = list(map(math.log, stands_for))  # NumPy's last bit depends on the processor
        ids = np.union1d(own, others[places])
        return cls(ids.astype(np.int32), log_weights[ids])

    def index_of(self, labels: np.ndarray) -> np.ndarray:
        """Returns where each label stands in `ids`."""
        return np.searchsorted(self.ids, labels).astype(np.int32)


def _priority_sample(weights: np.ndarray, count: int, random: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
    """Returns `count` distinct places in `weights`, and one over the chance of each (Duffield et al., 2007)."""
    priorities = weights / (1 - random.random(len(weights)))
    order = np.argpartition(-priorities, count)
    places, threshold = order[:count], priorities[order[count]]
    return places, np.maximum(1, threshold / weights[places])


@dataclass(frozen=True)
class Logits:
    """hidden x weight^T + bias, still to be computed, so that a native operator can do it block by block."""

    ops: Operators
    hidden: Symbol  # (T, D)
    weight: Symbol  # (V, D)
    bias: Symbol | None  # (V,)
    vocab_size: int

    def values(self) -> Symbol:
        """Returns all logits, (T, V)."""
        return self.ops.linear(self.hidden, self.weight, self.bias, self.vocab_size)

    def top_k(self, k: int, eos_id: int) -> list[Symbol]:
        """Returns the k largest log-probabilities (T, k), their ids, and the log-probability of `eos_id` (T, 1)."""
        return list(self.ops.output_top_k(self.hidden, self.weight, self.bias, self.vocab_size, k, eos_id))


class TargetFrame(NamedTuple):
    """The special tokens around a target."""

    start: int
    before: tuple[int, ...]
    ending: tuple[int, ...]  # </s>, and any language code after it

    def labels(self, target: Sentences) -> np.ndarray:
        return target.framed(self.before, self.ending)

    def previous_ids(self, target: Sentences) -> np.ndarray:
        return target.framed((self.start, *self.before), self.ending[:-1])


class HeadInputs:
    """What a head adds to the arrays of a batch. It needs the vocabularies, which a network does not know."""

    def __init__(self, config: ModelConfig, tokenizers: TokenizerSet | None) -> None:
        pass

    def for_source(self, source: Sentences, ids: np.ndarray, packing: Packing, before: int) -> Feed:
        """The encoder reads `source` as `ids` (S,), with so many tokens `before` each text."""
        return {}

    def for_target(self, frame: TargetFrame, target: Sentences, read: Sentences, source: Callable[[], Feed]) -> Feed:
        """The decoder predicts `target` and reads it as `read`. `source` gives its inputs without word dropout."""
        return {}

    def augmentation(self, train_iter: BaseParallelSampleIter) -> Augmentation:
        """Returns what changes each batch of training, given its seed."""
        return lambda batch, _seed: batch


class Prediction:
    """The head's part in a graph with teacher forcing. This one leaves the output layer's scores as they are."""

    rivals: Symbol | None = None  # those of `Operators.output_loss`
    attention: Symbol | None = None  # (T, longest source), if the head has one of its own

    def __init__(self, hidden: Symbol, own_loss: Callable[[float], tuple[Symbol, Symbol]] | None = None) -> None:
        """`own_loss` takes the label smoothing, and returns its results in place of `Operators.output_loss`."""
        self.hidden, self.own_loss = hidden, own_loss  # (T, D)

    def scores(self, nll: Symbol, correct: Symbol, label_weight: float) -> tuple[Symbol, Symbol, list[Symbol]]:
        """Takes those of the output layer, each (T, 1). Returns the head's own, and what it adds to the loss."""
        return nll, correct, []


class HeadStep(NamedTuple):
    output: StepOutput  # the decoder's
    scores: Callable[[Logits], list[Symbol]]  # makes the step's scores of the output layer's logits
    state: list[Symbol]  # the head's own


class OutputHead:
    """A linear layer onto the target vocabulary.

    Another head overrides its inputs, `predict` for training and scoring, and `start` and `step` for the search.
    `Network` chooses among them.
    """

    inputs_type = HeadInputs
    points = False  # its steps also score the places of the source
    has_own_output_layer = False  # it reads `weight` like any other matrix, and so cannot sample the vocabulary

    def __init__(self, scope: Scope, config: ModelConfig, widths: tuple[int, int], tied_to: Parameter | None) -> None:
        """`widths` are those of the encoder's and of the decoder's output."""
        self._ops, vocab_size, own = scope.ops, config.data.target_vocab_size, scope / "output"
        self.weight = tied_to or own.table("weight", vocab_size, widths[1])
        self.bias = own.vector("bias", vocab_size) if config.options.output_bias else None

    def predict(self, decoder: Decoder, embedded: Symbol, target: Rows, memory: Symbol, source: Rows) -> Prediction:
        """Runs the decoder on whole targets. The arguments are those of its call."""
        return Prediction(decoder(embedded, target, memory, source))

    def start(self, memory: Symbol, source: Rows) -> tuple[list[Symbol], list[Symbol]]:
        """Returns the head's constants of a search, and its first state."""
        return [], []

    def step(
        self,
        decode: Callable[[Symbol], StepOutput],
        embedded: Symbol,
        constants: list[Symbol],
        state: list[Symbol],
        step: Step,
    ) -> HeadStep:
        """Has one token decoded."""
        return HeadStep(decode(embedded), lambda logits: [logits.values()], [])

    def __call__(self, hidden: Symbol) -> Logits:
        bias = self.bias.symbol if self.bias else None
        return Logits(self._ops, hidden, self.weight.symbol, bias, self.weight.shape[0])

    def for_tokens(self, hidden: Symbol, ids: Symbol, weight: Symbol, count: int, offsets: Symbol) -> Logits:
        """Returns the logits of only these `ids` (count,), whose rows are `weight`, with `offsets` (count,) added."""
        bias = mx.sym.take(self.bias.symbol, ids) + offsets if self.bias else offsets
        return Logits(self._ops, hidden, weight, bias, count)
