"""The output head, which turns the decoder's output into logits. Shapes: T rows, D width, V vocabulary size."""

from dataclasses import dataclass

from sockeye_lite.core.backend import Symbol, mx
from sockeye_lite.model.parameters import Parameter, Scope
from sockeye_lite.ops import Operators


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


class OutputHead:
    """A linear layer onto the target vocabulary."""

    def __init__(self, scope: Scope, vocab_size: int, width: int, *, tied_to: Parameter | None, bias: bool) -> None:
        self._ops = scope.ops
        self.weight = tied_to or scope.table("weight", vocab_size, width)
        self.bias = scope.vector("bias", vocab_size) if bias else None

    def __call__(self, hidden: Symbol) -> Logits:
        bias = self.bias.symbol if self.bias else None
        return Logits(self._ops, hidden, self.weight.symbol, bias, self.weight.shape[0])

    def for_tokens(self, hidden: Symbol, ids: Symbol, weight: Symbol, count: int, offsets: Symbol) -> Logits:
        """Returns the logits of only these `ids` (count,), whose rows are `weight`, with `offsets` (count,) added."""
        bias = mx.sym.take(self.bias.symbol, ids) + offsets if self.bias else offsets
        return Logits(self._ops, hidden, weight, bias, count)
