"""ConvS2S (Gehring et al., 2017), in Sockeye's form. On packed rows, a convolution is a gather and a product."""

import functools
import math
from dataclasses import dataclass

from sockeye_lite.core.backend import Symbol, mx
from sockeye_lite.core.errors import InputError
from sockeye_lite.core.options import Options, option
from sockeye_lite.model.interfaces import DECODERS, ENCODERS, Decoder, Encoder, Stack, StackConfig, Step, StepOutput
from sockeye_lite.model.layers import Linear, Positions, StackProbes, zeros_per_sentence
from sockeye_lite.model.parameters import Scope
from sockeye_lite.model.probes import ALIGNMENT
from sockeye_lite.ops import Rows


@dataclass(frozen=True)
class CnnOptions(Options):
    """ConvS2S"""

    cnn_num_hidden: int = option(512, "Width of the layers.", minimum=1, fixed=True)
    cnn_kernel_width: tuple[int, int] = option(3, "Tokens that one convolution sees.", minimum=1, fixed=True)
    cnn_activation_type: str = option(
        "glu", "Activation of the convolutions.", choices=("glu", "relu", "sigmoid", "softrelu", "tanh"), fixed=True
    )
    cnn_positional_embedding_type: str = option(
        "learned", "Sinusoids, a learned table or nothing.", choices=("fixed", "learned", "none"), fixed=True
    )


@dataclass(frozen=True)
class CnnDecoderOptions(CnnOptions):
    """ConvS2S"""

    cnn_hidden_dropout: float = option(0.2, "Dropout before each of the decoder's convolutions.", minimum=0, below=1)


class _ConvolutionStack(Stack):
    """The input layer and the convolutions of either side. A kernel is (outputs, tokens x inputs)."""

    def __init__(self, scope: Scope, side: StackConfig, kernel_width: int) -> None:
        options, kind = side.options, side.options.cnn_positional_embedding_type
        if kind == "fixed" and side.embedding_width % 2:
            raise InputError(f"Fixed positions need an even --num-embed, not {side.embedding_width}.")
        self.width = options.cnn_num_hidden
        self._kernel_width = kernel_width
        self._activation = options.cnn_activation_type
        self._positions = Positions(
            scope / "positions",
            kind,
            side.max_length,
            side.embedding_width,
            position_scale=1 / math.sqrt(side.embedding_width) if kind == "fixed" else 1,
        )
        self._input = Linear(scope / "input", side.embedding_width, self.width, bias=False)
        outputs = self.width * (2 if self._activation == "glu" else 1)
        self._convolutions = [
            Linear(scope / "layers" / number / "convolution", kernel_width * self.width, outputs)
            for number in range(side.layers)
        ]
        self._probes = StackProbes(scope, side.layers, self.width, self.width)

    def _windows(self, x: Symbol, rows: Rows, behind: int) -> Symbol:
        """Gathers each row's neighbours: (T, width) to (T, kernel width x width), with zeros beyond its sentence."""
        with_zeros = mx.sym.concat(x, mx.sym.zeros((1, self.width)), dim=0)
        return mx.sym.reshape(mx.sym.take(with_zeros, rows.input("windows", self._kernel_width, behind)), (0, -1))


@ENCODERS.register("cnn")
class CnnEncoder(_ConvolutionStack, Encoder):
    options_type = CnnOptions

    def __init__(self, scope: Scope, side: StackConfig) -> None:
        kernel_width = side.options.cnn_kernel_width[0]
        if kernel_width % 2 == 0:
            raise InputError(f"The encoder's --cnn-kernel-width must be odd, not {kernel_width}.")
        super().__init__(scope, side, kernel_width)

    def __call__(self, embedded: Symbol, source: Rows) -> Symbol:
        source = source.with_features_apart()
        x = self._probes.input(self._input(self._positions(embedded, source)), source)
        for convolution, probe in zip(self._convolutions, self._probes.layers, strict=True):
            windows = self._windows(x, source, self._kernel_width // 2)
            x = probe(convolution(windows, activation=self._activation, residual=x), source)
        return self._probes.output(x, source)


@DECODERS.register("cnn")
class CnnDecoder(_ConvolutionStack, Decoder):
    options_type = CnnDecoderOptions
    main_dropouts = ("cnn_hidden_dropout",)
    taps_alignment = True

    def __init__(self, scope: Scope, side: StackConfig, memory_width: int) -> None:
        super().__init__(scope, side, side.options.cnn_kernel_width[1])
        if memory_width != self.width:
            raise InputError(
                f"The cnn decoder needs --cnn-num-hidden {memory_width}, the encoder's width, not {self.width}."
            )
        self._ops = scope.ops
        self._rate = side.options.cnn_hidden_dropout
        self._weights = [(scope / "layers" / number / "attention").probe("weights") for number in range(side.layers)]

    def __call__(self, embedded: Symbol, target: Rows, memory: Symbol, source: Rows) -> Symbol:
        x = self._probes.input(self._input(self._positions(embedded, target)), target)
        key_values = mx.sym.concat(memory, memory)
        for number, convolution in enumerate(self._convolutions):
            windows = self._windows(self._ops.dropout(x, target.dropout(self._rate)), target, self._kernel_width - 1)
            queries = convolution(windows, activation=self._activation)
            x = self._attend(number, x, queries, target, key_values, source)
        target.taps[ALIGNMENT] = functools.partial(self._ops.alignment, queries, target, key_values, source, 1, 1.0)
        return self._probes.output(x, target)

    def start(self, memory: Symbol, source: Rows) -> tuple[list[Symbol], list[Symbol]]:
        """Returns the memory as keys and values, and each layer's window of latest inputs as the state."""
        windows = [zeros_per_sentence(source, self._kernel_width * self.width) for _ in self._convolutions]
        return [mx.sym.concat(memory, memory)], windows

    def step(self, embedded: Symbol, constants: list[Symbol], state: list[Symbol], step: Step) -> StepOutput:
        x = self._probes.input(self._input(self._positions.step(embedded, step)), step.hypotheses)
        (key_values,), windows = constants, []
        for number, (convolution, window) in enumerate(zip(self._convolutions, state, strict=True)):
            windows.append(mx.sym.slice_axis(mx.sym.concat(step.follow(window), x), 1, self.width, None))
            queries = convolution(windows[-1], activation=self._activation)
            x = self._attend(number, x, queries, step.hypotheses, key_values, step.source)
        x = self._probes.output(x, step.hypotheses)
        if not step.aligned:
            return StepOutput(x, windows)
        return StepOutput(x, windows, self._ops.alignment(queries, step.hypotheses, key_values, step.source, 1, 1.0))

    def _attend(self, layer: int, x: Symbol, queries: Symbol, rows: Rows, key_values: Symbol, source: Rows) -> Symbol:
        arguments = queries, rows, key_values, source, 1, 1.0  # one head, unscaled
        self._weights[layer].offer(rows, lambda: mx.sym.expand_dims(self._ops.alignment(*arguments), 1))
        return self._probes.layers[layer](x + queries + self._ops.cross_attention(*arguments), rows)
