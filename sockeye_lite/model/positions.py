"""Layers that tell a network where each token stands: position embeddings, and the relative position bias."""

from sockeye_lite.core.backend import Symbol, mx
from sockeye_lite.model.interfaces import Step
from sockeye_lite.model.parameters import Scope
from sockeye_lite.ops import Rows
from sockeye_lite.ops.position_tables import SINUSOID_BASE


class Positions:
    """Adds position embeddings: embedding x `embedding_scale` + position x `position_scale`.

    `kind` is fixed (sinusoids), learned or none. The first token has the position `offset`. A learned table has
    `table_size` rows, and later positions repeat its last one. `endpoint` is that of `position_tables.sinusoids`.
    """

    def __init__(
        self,
        scope: Scope,
        kind: str,
        table_size: int,
        width: int,
        *,
        embedding_scale: float = 1,
        position_scale: float = 1,
        offset: int = 0,
        endpoint: bool = False,
    ) -> None:
        self._kind = kind
        self._table = scope.table("weight", table_size, width) if kind == "learned" else None
        self._sinusoid_arguments = (width, SINUSOID_BASE, offset, int(endpoint))
        self._embedding_scale = embedding_scale
        self._position_scale = position_scale
        self._offset = offset

    def __call__(self, embedded: Symbol, rows: Rows) -> Symbol:
        """Returns `embedded` (T, width) with the position of each row added."""
        embedded = scaled(embedded, self._embedding_scale)
        if self._kind == "none":
            return embedded
        if self._table:
            vectors = self._learned(self._table.symbol, rows.input("positions"))
        else:
            vectors = mx.sym.take(rows.input("sinusoids", *self._sinusoid_arguments), rows.input("positions"))
        return embedded + scaled(vectors, self._position_scale)

    def step(self, embedded: Symbol, step: Step) -> Symbol:
        """Returns `embedded` (H, width) with the position of this step added."""
        embedded = scaled(embedded, self._embedding_scale)
        if self._kind == "none":
            return embedded
        if self._table:
            vector = self._learned(self._table.symbol, step.position)
        else:
            vector = step.hypotheses.input("step_sinusoids", *self._sinusoid_arguments)
        return mx.sym.broadcast_add(embedded, scaled(vector, self._position_scale))

    def _learned(self, table: Symbol, positions: Symbol) -> Symbol:
        return mx.sym.take(table, positions + self._offset if self._offset else positions)


class RelativePositionBias:
    """T5's bias on the self-attention scores (Raffel et al., 2020): a number for each head and bucket of distances."""

    def __init__(self, scope: Scope, heads: int, buckets: int, max_distance: int) -> None:
        self.table = scope.table("weight", buckets, heads)
        self._bucket_arguments = (buckets, max_distance)

    def __call__(self, rows: Rows, *, causal: bool) -> Symbol:
        """Returns the `position_bias` (2L - 1, heads) of `Operators.self_attention`."""
        return mx.sym.take(self.table.symbol, rows.input("relative_buckets", *self._bucket_arguments, int(causal)))

    def step(self, step: Step) -> Symbol:
        """Returns the `position_bias` (steps + 1, heads) of `Operators.attention_step`."""
        return mx.sym.take(self.table.symbol, step.hypotheses.input("step_relative_buckets", *self._bucket_arguments))


def scaled(x: Symbol, factor: float) -> Symbol:
    """Returns x times `factor`, and adds no node to the graph for a factor of 1."""
    return x if factor == 1 else x * factor
