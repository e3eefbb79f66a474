"""An encoder and a decoder written against release 0.1.0. They use each of its operators, with its keywords.

Do not update this file when a name changes: it stands for the plugins that users already have.
"""

from dataclasses import dataclass
from types import SimpleNamespace

from sockeye_lite import Options, option
from sockeye_lite.model import DECODERS, ENCODERS, Decoder, Encoder, LayerNorm, Linear

# isort: split
import mxnet as mx

HEADS = 2


@dataclass(frozen=True)
class MixedOptions(Options):
    """Mixed architecture"""

    mixed_dropout: float = option(0.0, "Dropout after attention.", minimum=0, below=1)


@ENCODERS.register("mixed")
class MixedEncoder(Encoder):
    options_type = MixedOptions
    main_dropouts = ("mixed_dropout",)
    unrolled = True

    def __init__(self, scope, side):
        self.ops, self.width, self.rate = scope.ops, side.embedding_width, side.options.mixed_dropout
        self.norm = LayerNorm(scope / "norm", self.width)
        self.project = Linear(scope / "project", self.width, 3 * self.width, bias=False)
        self.gates = Linear(scope / "gates", inputs=self.width, outputs=3 * self.width)
        self.weight = scope.matrix("weight", 3 * self.width, self.width, orthogonal=True)
        self.bias = scope.vector("bias", 3 * self.width)

    def __call__(self, embedded, source):
        size = self.width // HEADS
        x = embedded + self.ops.self_attention(
            x=self.project(self.norm(embedded)),
            rows=source,
            heads=HEADS,
            scale=size**-0.5,
            dropout=source.dropout(self.rate),
            rotary=source.input("sinusoids", size),
        )
        gates = self.gates(source.reverse(source.unpad(source.pad(x))))
        backwards = self.ops.recurrence(
            "gru", gates, self.weight.symbol, self.bias.symbol, width=self.width, rows=source, state_mask=None
        )
        return x + source.reverse(self.ops.activation(backwards, kind="tanh"))


@DECODERS.register("mixed")
class MixedDecoder(Decoder):
    options_type = MixedOptions

    def __init__(self, scope, side, memory_width):
        self.ops, self.width, self.rate = scope.ops, side.embedding_width, side.options.mixed_dropout
        self.project = Linear(scope / "project", self.width, 3 * self.width)
        self.keys = Linear(scope / "keys", memory_width, self.width)
        self.key_values = Linear(scope / "key_values", memory_width, 2 * self.width)
        self.scorer = scope.matrix("scorer", 1, self.width)
        self.out = Linear(scope / "out", self.width, self.width)

    def __call__(self, embedded, target, memory, source):
        size = self.width // HEADS
        x = embedded + self.ops.self_attention(
            self.project(embedded), target, HEADS, size**-0.5, causal=True, rotary=target.input("sinusoids", size)
        )
        x = self.ops.dropout(x, dropout=target.dropout(rate=self.rate))
        return self._read(x, target, self.start(memory, source)[0], source)

    def start(self, memory, source):
        first_rows = mx.sym.take(self.key_values(memory), source.input("starts"))
        return [self.keys(memory), memory, self.key_values(memory)], [mx.sym.expand_dims(first_rows * 0, 1)]

    def step(self, embedded, constants, state, step):
        context, history = self.ops.attention_step(
            self.project(embedded),
            cache=state[0],
            parents=step.parents,
            heads=HEADS,
            width=self.width,
            rotary=step.hypotheses.input("step_sinusoids", self.width // HEADS),
        )
        x, weights = embedded + context, None
        if step.aligned:
            sentences = step.hypotheses.input("sentences")
            weights = self.ops.single_query_attention_weights(
                queries=x, sentences=sentences, keys=constants[0], rows=step.source, scorer=self.scorer.symbol
            )
        hidden = self._read(x, step.hypotheses, constants, step.source)
        return SimpleNamespace(hidden=hidden, state=[history], alignment=weights)

    def _read(self, x, rows, constants, source):
        keys, memory, key_values = constants
        additive = self.ops.single_query_attention(
            queries=x,
            sentences=rows.input("sentences"),
            keys=keys,
            values=memory,
            rows=source,
            scorer=self.scorer.symbol,
        )
        dot = self.ops.cross_attention(x, rows, memory=key_values, memory_rows=source, heads=HEADS, scale=0.25)
        return self.out(additive + dot, activation="relu", residual=x)
