"""The training loss: cross-entropy with label smoothing, and any penalty on attention."""

from dataclasses import dataclass, replace

from sockeye_lite.core.backend import Symbol, mx
from sockeye_lite.model.heads import Prediction
from sockeye_lite.model.network import Network
from sockeye_lite.model.parameters import frozen_among
from sockeye_lite.model.probes import ALIGNMENT
from sockeye_lite.model.sparse_gradient import frozen_input, gradient_input
from sockeye_lite.ops import Rows
from sockeye_lite.ops.reference import label_weight


@dataclass(frozen=True)
class LossGraph:
    """The settings that determine a loss's graph. Batches with equal settings share one graph."""

    training: bool  # with dropout and gradients
    label_smoothing: float
    longest: tuple[int | None, int | None]  # from `Network.unrolled_lengths`
    sampled_tokens: int  # the size of a sampled softmax, or 0 for the whole vocabulary

    def build(self, network: Network) -> Symbol:
        """Returns the summed loss and the scores of `Operators.output_loss`, for the inputs of `Collator.pairs`."""
        source = Rows("source", training=self.training, longest=self.longest[0])
        target = Rows("target", training=self.training, longest=self.longest[1])
        prediction = network.decode(target, source)
        if prediction.own_loss:
            total, scores = prediction.own_loss(self.label_smoothing)
        else:
            total, scores = self._output_loss(network, prediction, target)
        loss, nll, correct = mx.sym.split(scores, 3)
        words = self.sampled_tokens or network.config.data.target_vocab_size
        nll, correct, additions = prediction.scores(nll, correct, label_weight(self.label_smoothing, words))
        options = network.config.options
        if self.training and options.coverage_loss:
            attention = target.taps[ALIGNMENT]() if prediction.attention is None else prediction.attention
            additions.append(_repeated_attention(attention, target) * options.coverage_loss)
        if self.training and options.guided:
            additions.append(_misalignment(target.taps[ALIGNMENT]()) * options.guided_alignment_weight)
        if additions:
            added = mx.sym.add_n(*additions)
            total, scores = total + mx.sym.sum(added), mx.sym.BlockGrad(mx.sym.concat(loss + added, nll, correct))
        return mx.sym.Group([total, scores])

    def _output_loss(self, network: Network, prediction: Prediction, target: Rows) -> tuple[Symbol, Symbol]:
        var = mx.sym.var
        head, hidden, weight_gradient = network.head, prediction.hidden, None
        if self.sampled_tokens:
            ids = var("sampled_ids")
            weight = network.look_up(head.weight, ids, target)
            logits = head.for_tokens(hidden, ids, weight, self.sampled_tokens, var("log_weights"))
        else:
            logits = head(hidden)
            if self.training and head.weight.name in network.sparse_tables:
                weight_gradient = gradient_input(head.weight)
            elif self.training and network.ops.updates:
                logits = replace(logits, weight=frozen_input(head.weight))
        return network.ops.output_loss(
            logits.hidden,
            logits.weight,
            logits.bias,
            var("labels"),
            logits.vocab_size,
            self.label_smoothing,
            self.training,
            frozen=frozen_among(weight=head.weight, bias=head.bias),
            weight_gradient=weight_gradient,
            rivals=prediction.rivals,
        )


def _misalignment(attention: Symbol) -> Symbol:
    """Returns the cross-entropy (T, 1) of `attention` against the given alignment (Chen et al., 2016)."""
    return -mx.sym.sum(mx.sym.BlockGrad(mx.sym.var("links")) * mx.sym.log(attention + 1e-9), axis=1, keepdims=True)


def _repeated_attention(attention: Symbol, target: Rows) -> Symbol:
    """Returns the coverage loss (See et al., 2017): the part of each row's `attention` that is repeated, (T, 1)."""
    covered = target.unpad(mx.sym.cumsum(target.pad(attention), axis=1)) - attention
    return mx.sym.sum(mx.sym.minimum(attention, covered), axis=1, keepdims=True)
