"""The head of a pointer-generator network (See et al., 2017), which can copy a token from the source.

One softmax spans the source's tokens and a sentinel (Merity et al., 2017), whose weight goes to the output layer.
Tokens are matched by their text. Each sentence extends the target vocabulary by those of its tokens that are not in it.
Shapes: B sentences, S source rows, L the longest source, T target rows or hypotheses.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from sockeye_lite.core.backend import Symbol, mx
from sockeye_lite.core.errors import InputError
from sockeye_lite.data_io.iterator import BaseParallelSampleIter
from sockeye_lite.model.augmentation import RareTokenHider, StemHallucination
from sockeye_lite.model.config import ModelConfig
from sockeye_lite.model.heads import (
    Augmentation,
    Feed,
    HeadInputs,
    HeadStep,
    Logits,
    OutputHead,
    Prediction,
    TargetFrame,
)
from sockeye_lite.model.interfaces import Decoder, Step, StepOutput
from sockeye_lite.model.layers import Linear
from sockeye_lite.model.parameters import Parameter, Scope
from sockeye_lite.ops import Packing, Rows
from sockeye_lite.tokenization.sentences import Sentences
from sockeye_lite.tokenization.tokenizer_set import TokenizerSet

NOTHING = -1  # the id of padding

IMPOSSIBLE = -1e9  # stands for ln 0


@dataclass(frozen=True)
class CopyableTokens:
    """The tokens that a batch's sources offer."""

    ids: np.ndarray  # (B, L), of the extended target vocabulary
    extensions: list[dict[str, int]]  # for each sentence, the ids of the tokens that it adds

    def places(self, sentences: np.ndarray, ids: np.ndarray) -> np.ndarray:
        """Returns 1 for each place (T, longest of `sentences`) at which `sentences` (T,) hold `ids` (T,)."""
        offered = self.ids[sentences]
        offered = offered[:, : (offered != NOTHING).sum(axis=1).max()]
        return np.asarray(offered == ids[:, None], np.float32)

    def shares(self, sentences: np.ndarray, ids: np.ndarray) -> np.ndarray:
        """Returns the `places`, each divided by their number."""
        places = self.places(sentences, ids)
        return np.asarray(places / np.maximum(places.sum(axis=1, keepdims=True), 1), np.float32)

    def extend(self, target: Sentences, unk: int) -> Sentences:
        """Returns the targets with an extended id for each unknown token that its source has."""
        if target.spellings is None:
            return target
        ids, rows = target.ids.copy(), np.flatnonzero(target.ids[:, 0] == unk)
        unknown = zip(target.row_sentences[rows].tolist(), target.spellings[rows], strict=True)
        ids[rows, 0] = [self.extensions[sentence].get(text, unk) for sentence, text in unknown]
        return Sentences(ids, target.lengths)


class CopyInputs(HeadInputs):
    """Maps the source's vocabulary onto the target's."""

    def __init__(self, config: ModelConfig, tokenizers: TokenizerSet | None) -> None:
        if not tokenizers:
            raise InputError("--copy and --transducer need an iterator that knows its vocabularies.")
        self._tokenizers, self._copies_unknown, self._edits = tokenizers, config.options.copy, config.options.transducer
        source, target = tokenizers.source_vocab, tokenizers.target_vocab
        self._target = target
        self._texts = np.array(source.decode(range(len(source))), object)
        self._texts[source.special.unk] = ""
        self.table = np.array(target.encode(self._texts), np.int32)  # the target id for each source id
        self.table[list(source.special)] = target.special

    def augmentation(self, train_iter: BaseParallelSampleIter) -> Augmentation:
        if not self._copies_unknown:
            return super().augmentation(train_iter)
        if self._edits or self._tokenizers.source.feature_ids:
            return StemHallucination(self._tokenizers, self.table)
        return RareTokenHider(train_iter, self.table)

    def for_target(self, frame: TargetFrame, target: Sentences, read: Sentences, source: Callable[[], Feed]) -> Feed:
        """Returns where in the source each label and each previous token stand, and which labels can be generated."""
        copyable = source()["copyable"]
        extended = copyable.extend(target, self._target.special.unk)
        labels = frame.labels(extended)
        sentences = np.arange(len(target)).repeat(target.lengths + len(frame.before) + len(frame.ending))
        previous = Sentences(np.where(read.ids == target.ids, extended.ids, read.ids), target.lengths)
        return {
            "copy_places": copyable.places(sentences, labels),
            "copy_previous": copyable.shares(sentences, frame.previous_ids(previous)),
            "copy_generable": (labels == frame.labels(target)).astype(np.float32)[:, None],
        }

    def for_source(self, source: Sentences, ids: np.ndarray, packing: Packing, before: int) -> Feed:
        ids = np.where(packing.mask, self.table[ids][packing.padded], np.int32(NOTHING))
        is_letter = np.arange(len(source.ids)) >= (source.starts + packing.features).repeat(source.lengths)
        rows = np.flatnonzero(
            (self.table[source.ids[:, 0]] == self._target.special.unk) & is_letter & self._copies_unknown
        )
        texts = self._texts[source.ids[rows, 0]] + ("" if source.spellings is None else source.spellings[rows])
        sentences = source.row_sentences[rows]
        extensions: list[dict[str, int]] = [{} for _ in range(len(source))]
        copied = self._target.encode(texts)
        for number, (sentence, text) in enumerate(zip(sentences.tolist(), texts, strict=True)):
            if text and copied[number] == self._target.special.unk:
                copied[number] = extensions[sentence].setdefault(text, len(self._target) + len(extensions[sentence]))
        ids[sentences, rows - source.starts[sentences] + before] = copied
        return {"copyable": CopyableTokens(ids, extensions)}


class CopyHead(OutputHead):
    """It needs only the encoder's and the decoder's outputs, so it serves every architecture."""

    inputs_type = CopyInputs
    points = True

    def __init__(self, scope: Scope, config: ModelConfig, widths: tuple[int, int], tied_to: Parameter | None) -> None:
        super().__init__(scope, config, widths, tied_to)
        (memory_width, width), embedding_width, scope = widths, config.word_widths[1], scope / "decoder" / "pointer"
        self._key = Linear(scope / "key", memory_width, width, bias=False)
        self._value = Linear(scope / "value", memory_width, embedding_width, bias=False, fill=np.zeros)
        self._query = Linear(scope / "query", width, width)
        self._sentinel = Linear(scope / "sentinel", width, 1)
        self._weights = scope.probe("weights")
        self._key_scale, self._value_scale = 1 / math.sqrt(width), 1 / math.sqrt(memory_width)

    def start(self, memory: Symbol, source: Rows) -> tuple[list[Symbol], list[Symbol]]:
        return self._keys_and_values(memory), []

    def _keys_and_values(self, memory: Symbol) -> list[Symbol]:
        """Returns the keys (S, width) and the values (S, embedding width) of the encoder's output."""
        return [self._key(memory) * self._key_scale, self._value(memory) * self._value_scale]

    def predict(self, decoder: Decoder, embedded: Symbol, target: Rows, memory: Symbol, source: Rows) -> Prediction:
        keys, values = self._keys_and_values(memory)
        hidden = decoder(self._read(embedded, target, values, source), target, memory, source)
        return _Mixture(hidden, *self._point(hidden, target, keys, source))

    def step(
        self,
        decode: Callable[[Symbol], StepOutput],
        embedded: Symbol,
        constants: list[Symbol],
        state: list[Symbol],
        step: Step,
    ) -> HeadStep:
        """The scores are the output layer's logits, and on the same scale those of each place in the source, (T, L)."""
        keys, values = constants
        output = decode(self._read(embedded, step.hypotheses, values, step.source))
        generate, copy = self._point(output.hidden, step.hypotheses, keys, step.source)

        def scores(logits: Logits) -> list[Symbol]:
            values = logits.values()
            return [values, mx.sym.broadcast_add(copy, self._ops.top_k(values, 1)[2] - generate)]

        return HeadStep(output, scores, [])

    def _read(self, embedded: Symbol, rows: Rows, values: Symbol, source: Rows) -> Symbol:
        """Adds to each token's embedding the mean value of its places in the source (Gu et al., 2016).

        That tells the decoder where it is, even after a token that it reads as <unk>.
        """
        shares = mx.sym.BlockGrad(rows.pad(mx.sym.var("copy_previous")))
        return embedded + rows.unpad(self._ops.batch_dot(shares, source.pad(values)))

    def _point(self, hidden: Symbol, rows: Rows, keys: Symbol, source: Rows) -> tuple[Symbol, Symbol]:
        """Returns the log-probabilities of generating, (T, 1), and of copying from each place, (T, L)."""
        scores = rows.unpad(self._ops.batch_dot(rows.pad(self._query(hidden)), source.pad(keys), transpose_b=True))
        padding = mx.sym.BlockGrad(mx.sym.take((1 - source.input("mask")) * IMPOSSIBLE, rows.input("sentences")))
        choices = mx.sym.concat(self._sentinel(hidden), scores + padding)
        choices = mx.sym.broadcast_sub(choices, _log_sum_exp(choices))  # log_softmax's gradient has other bits on Arm
        generate, copy = mx.sym.slice_axis(choices, 1, 0, 1), mx.sym.slice_axis(choices, 1, 1, None)
        self._weights.offer(rows, lambda: mx.sym.expand_dims(mx.sym.exp(copy), 1))
        return generate, copy


class _Mixture(Prediction):
    """The likelihood of the labels under the pointer and the output layer together."""

    def __init__(self, hidden: Symbol, generate: Symbol, copy: Symbol) -> None:
        super().__init__(hidden)
        places, generable = (mx.sym.BlockGrad(mx.sym.var(name)) for name in ("copy_places", "copy_generable"))
        self._generate = generate + (1 - generable) * IMPOSSIBLE
        self._copy = _log_sum_exp(copy + (1 - places) * IMPOSSIBLE)
        self._generates, self._generable = generate >= math.log(0.5), generable
        self._points_right = mx.sym.pick(places, mx.sym.argmax(copy, axis=1), keepdims=True)
        self.rivals, self.attention = self._copy - self._generate, mx.sym.exp(copy)

    def scores(self, nll: Symbol, correct: Symbol, label_weight: float) -> tuple[Symbol, Symbol, list[Symbol]]:
        """A label is correct if the likelier of the two parts ranks it first."""
        mixed = -_log_sum_exp(mx.sym.concat(self._generate - nll, self._copy))
        correct = mx.sym.where(self._generates, correct * self._generable, self._points_right)
        return mixed, correct, [(mixed - nll) * label_weight]


def _log_sum_exp(x: Symbol) -> Symbol:
    """Returns (T, 1) for x (T, N)."""
    largest = mx.sym.BlockGrad(mx.sym.max(x, axis=1, keepdims=True))
    return largest + mx.sym.log(mx.sym.sum(mx.sym.exp(mx.sym.broadcast_sub(x, largest)), axis=1, keepdims=True))
