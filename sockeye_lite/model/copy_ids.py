"""Which target token a copy of each source token is. Tokens are matched by their text.

Each sentence extends the target vocabulary by those of its tokens that are not in it, with ids from V on.
Shapes: B sentences, L the longest source, T target rows or hypotheses, V the size of the target vocabulary.
"""

from dataclasses import dataclass

import numpy as np

from sockeye_lite.ops import Packing
from sockeye_lite.tokenization.sentences import Sentences
from sockeye_lite.tokenization.vocab import Vocab

NOTHING = -1  # the id of padding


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


class CopyIds:
    """Maps the source's vocabulary onto the target's."""

    def __init__(self, source: Vocab, target: Vocab) -> None:
        self._target = target
        self._texts = np.array(source.decode(range(len(source))), object)
        self._texts[source.special.unk] = ""
        self.table = np.array(target.encode(self._texts), np.int32)  # the target id for each source id
        self.table[list(source.special)] = target.special

    def offered(self, source: Sentences, framed_ids: np.ndarray, packing: Packing, before: int) -> CopyableTokens:
        """Returns what `source` offers. The encoder reads it as `framed_ids`, with so many tokens `before` a text."""
        ids = np.where(packing.mask, self.table[framed_ids][packing.padded], np.int32(NOTHING))
        rows = np.flatnonzero(self.table[source.ids[:, 0]] == self._target.special.unk)
        texts = self._texts[source.ids[rows, 0]] + ("" if source.spellings is None else source.spellings[rows])
        sentences = source.row_sentences[rows]
        extensions: list[dict[str, int]] = [{} for _ in range(len(source))]
        copied = self._target.encode(texts)
        for number, (sentence, text) in enumerate(zip(sentences.tolist(), texts, strict=True)):
            if text and copied[number] == self._target.special.unk:
                copied[number] = extensions[sentence].setdefault(text, len(self._target) + len(extensions[sentence]))
        ids[sentences, rows - source.starts[sentences] + before] = copied
        return CopyableTokens(ids, extensions)
