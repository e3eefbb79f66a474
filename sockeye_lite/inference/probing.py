"""`Prober`: a translator that also gives the activations and attention weights of its model."""

import functools
from collections.abc import Iterable, Sequence

import numpy as np

from sockeye_lite.core.errors import InputError, name_some
from sockeye_lite.core.options import Pattern
from sockeye_lite.data_io.batching import BatchOptions
from sockeye_lite.inference.translator import Translator
from sockeye_lite.model.network import Network
from sockeye_lite.tokenization.sentences import Sentences
from sockeye_lite.tokenization.tokenizer import Frame, Tokenizer


class Prober(Translator):
    """Load it as a `Translator`. It probes an ensemble's first model."""

    @functools.cached_property
    def probes(self) -> dict[str, int | None]:
        """The width of each probe, by name. It is None for attention weights."""
        return {name: probe.width for name, probe in Network(self.configs[0]).probes.items()}

    def probe(
        self,
        sources: Iterable[str],
        targets: Iterable[str] | None = None,
        *,
        probes: Sequence[str] = (),
        factors: Sequence[Iterable[str]] = (),
        first_line: int = 1,
    ) -> list[dict[str, np.ndarray]]:
        """Returns for each pair its `source_tokens`, its `target_tokens` and an array for each probe, a row per token.

        `probes` are regular expressions that are searched in the names. Default: all. Activations are (tokens, width),
        and attention weights (tokens, heads, keys). Without `targets`, the model's own translations are read.
        """
        names = self.probes_matching([probes] if isinstance(probes, str) else probes)
        sources, factors = self._clean(sources), [list(each) for each in factors]
        if targets is None:
            nbest = self.translate_nbest(sources, factors=factors, first_line=first_line)
            targets = [best.text for best, *_ in nbest]
        _, (pairs, *_) = self._encode_pairs(sources, targets, factors, first_line)
        (source_frame, target_frame), results = self.tokenizers.frames(), []
        for number, arrays in enumerate(self._engine.taps(pairs, names, BatchOptions(512), "Probing")):
            with_eos = self.configs[0].data.source_with_eos or not pairs.source.lengths[number]
            source = _tokens(pairs.source, number, self.tokenizers.source, source_frame, with_eos)
            target = _tokens(pairs.target, number, self.tokenizers.target, target_frame, with_eos=True)
            for name in (name for name in names if self.probes[name] is None):
                keys = target if name.startswith("decoder.") and ".self_attention." in name else source
                arrays[name] = arrays[name][:, :, : len(keys)]
            results.append({"source_tokens": source, "target_tokens": target, **arrays})
        return results

    def probes_matching(self, patterns: Sequence[str]) -> list[str]:
        """Returns the names that hold one of these regular expressions, or all if none is given."""
        try:
            compiled = list(map(Pattern, patterns))
        except ValueError as error:
            raise InputError(f"--probes takes {error}.") from None
        if not self.probes:
            raise InputError("This model's encoder and decoder have no probes.")
        for pattern in compiled:
            if not any(map(pattern.finds, self.probes)):
                raise InputError(f"--probes '{pattern}' matches no probe. Names look like {name_some([*self.probes])}.")
        return [name for name in self.probes if not compiled or any(each.finds(name) for each in compiled)]


def _tokens(side: Sentences, number: int, tokenizer: Tokenizer, frame: Frame, with_eos: bool) -> np.ndarray:
    """Returns the tokens of a sentence's rows, with the special ones around its text."""
    ids = [*frame.before, *side.words(number), *[tokenizer.special.eos] * with_eos, *frame.after]
    return np.array(tokenizer.vocab.decode(ids), str)
