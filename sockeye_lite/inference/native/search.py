"""The native twin of `search`: greedy and beam search with the built-in score processors, all in C++."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from sockeye_lite.core.errors import InputError
from sockeye_lite.inference.beams import ALL_BANNED
from sockeye_lite.inference.hypotheses import Hypothesis
from sockeye_lite.inference.native.decoder import NativeEnsemble
from sockeye_lite.inference.native.library import Handle, int32
from sockeye_lite.inference.options import SearchOptions
from sockeye_lite.tokenization.vocab import SpecialIds

# The options that C++ reads as they are.
_PLAIN_OPTIONS = """beam_size nbest_size beam_rule early_stopping eos_at_limit length_penalty_alpha length_penalty_beta
    min_output_length no_repeat_ngram_size repetition_penalty suppress_tokens begin_suppress_tokens forced_tokens"""


def can_search(options: SearchOptions) -> bool:
    """Says whether the native search has all that these options ask for. Otherwise the search runs in Python."""
    return options.sample is None and not options.score_processors


def search_settings(
    options: SearchOptions, special: SpecialIds, start_id: int, excluded: Sequence[int]
) -> dict[str, Any]:
    """Returns the settings of `NativeSearch`. `special` are the ids of the target's vocabulary."""
    return {
        **{name: getattr(options, name) for name in _PLAIN_OPTIONS.split()},
        "start_id": start_id,
        "eos_id": special.eos,
        "has_start_token": special.has_start_token,
        "never_generated": special.never_generated if options.suppress_special_tokens else (),
        "renormalizes": bool(options.renormalize_logits and options.changes_scores and not excluded),
        "bad_word_ids": [each for word in options.bad_words_ids for each in word.ids],
        "bad_word_lengths": [len(word.ids) for word in options.bad_words_ids],
    }


class NativeSearch:
    """The search of all of an ensemble's sources. Several threads may run it at once."""

    def __init__(self, ensemble: NativeEnsemble, settings: dict[str, Any], max_lengths: np.ndarray) -> None:
        self._ensemble, self._nbest_size = ensemble, settings["nbest_size"]
        self._handle = Handle("search", ensemble.handle, settings, int32(max_lengths), len(max_lengths))

    def run(self, batch_size: int) -> None:
        """Decodes up to `batch_size` sentences at a time, and takes the next ones as these finish."""
        self._handle("run", batch_size)

    def cancel(self) -> None:
        """Makes every `run` return soon."""
        self._handle("cancel")

    def results(self) -> list[list[Hypothesis]]:
        """Returns each sentence's n-best list, the best first."""
        widths = self._ensemble.source_lengths * self._ensemble.aligned
        sizes = np.zeros((len(widths), self._nbest_size, 2), np.int32)
        self._handle("sizes", self._nbest_size, sizes)
        counts, lengths = sizes[:, :, 0], sizes[:, :, 1]
        if not lengths[:, 0].all():
            raise InputError(ALL_BANNED)
        ids, nll = np.empty(counts.sum(), np.int32), np.empty(np.count_nonzero(lengths))
        alignments = np.empty(counts.sum(axis=1) @ widths, np.float32)
        self._handle("results", ids, nll, alignments)

        all_ids, nlls, next_id, next_weight = ids.tolist(), iter(nll.tolist()), 0, 0
        results: list[list[Hypothesis]] = [[] for _ in widths]
        for found, entries, width in zip(results, sizes.tolist(), widths.tolist(), strict=True):
            for count, length in entries:
                if length:
                    weights = alignments[next_weight:][: count * width].reshape(count, width) if width else None
                    found.append(Hypothesis(all_ids[next_id : next_id + count], length, next(nlls), weights))
                    next_id, next_weight = next_id + count, next_weight + count * width
        return results
