"""The training loss: cross-entropy with label smoothing."""

from dataclasses import dataclass, replace

from sockeye_lite.core.backend import Symbol, mx
from sockeye_lite.model.network import Network
from sockeye_lite.model.parameters import frozen_among
from sockeye_lite.model.sparse_gradient import frozen_input, gradient_input
from sockeye_lite.ops import Rows


@dataclass(frozen=True)
class LossGraph:
    """The settings that determine a loss's graph. Batches with equal settings share one graph."""

    training: bool  # with dropout and gradients
    label_smoothing: float
    longest: tuple[int | None, int | None]  # from `Network.unrolled_lengths`
    sampled_tokens: int  # the size of a sampled softmax, or 0 for the whole vocabulary

    def build(self, network: Network) -> Symbol:
        """Returns the summed loss and the scores of `Operators.output_loss`, for the inputs of `Collator.pairs`."""
        var = mx.sym.var
        source = Rows("source", training=self.training, longest=self.longest[0])
        target = Rows("target", training=self.training, longest=self.longest[1])
        hidden = network.decoder(
            network.embed_target(var("previous_ids"), target), target, network.encode(source), source
        )
        head, weight_gradient = network.head, None
        if self.sampled_tokens:
            ids = var("sampled_ids")
            weight = network.look_up(head.weight, ids, target)
            logits = head.for_tokens(hidden, ids, weight, self.sampled_tokens, var("log_weights"))
        else:
            logits = head(hidden)
            if self.training and head.weight.name in network.sparse_tables:
                weight_gradient = gradient_input(head.weight)
            elif self.training and network.ops.sparse_tables:
                logits = replace(logits, weight=frozen_input(head.weight))
        outputs = network.ops.output_loss(
            logits.hidden,
            logits.weight,
            logits.bias,
            var("labels"),
            logits.vocab_size,
            self.label_smoothing,
            self.training,
            frozen=frozen_among(weight=head.weight, bias=head.bias),
            weight_gradient=weight_gradient,
        )
        return mx.sym.Group(outputs)
