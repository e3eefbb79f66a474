"""The training loss: cross-entropy with label smoothing."""

from dataclasses import dataclass

from sockeye_lite.core.backend import Symbol, mx
from sockeye_lite.model.network import Network
from sockeye_lite.model.parameters import frozen_among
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
        if self.sampled_tokens:
            logits = network.head.for_tokens(hidden, var("sampled_ids"), self.sampled_tokens, var("log_weights"))
        else:
            logits = network.head(hidden)
        projection = (logits.hidden, logits.weight, logits.bias)
        settings = (logits.vocab_size, self.label_smoothing, self.training)
        frozen = frozen_among(weight=network.head.weight, bias=network.head.bias)
        return mx.sym.Group(network.ops.output_loss(*projection, var("labels"), *settings, frozen=frozen))
