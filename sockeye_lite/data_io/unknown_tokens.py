"""Warns of text that does not suit a vocabulary, and names the likely cause."""

import itertools
import logging
import re
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from typing import NamedTuple

from sockeye_lite.core.errors import InputError, name_some
from sockeye_lite.tokenization.tokenizer import Tokenizer
from sockeye_lite.tokenization.vocab import Vocab

logger = logging.getLogger(__name__)

# A word vocabulary lacks up to a tenth of ordinary new text, so a low share counts only together with a cause.
_HIGH_SHARE = 0.25
_LOW_SHARE = 0.01
_TELLING_TOKENS = 200  # fewer may lack a trait by chance
_SAMPLE_TOKENS = 20_000
# Of the characters. Accented letters seldom reach it, and a text in another script does.
_OTHER_SCRIPT_SHARE = 0.2


class _Trait(NamedTuple):
    """Something that many tokens have in one form of a text, and hardly any in another."""

    holds: Callable[[str], object]
    only_in_text: str
    only_in_vocab: str


_TRAITS = (
    _Trait(
        lambda token: token != token.lower(),
        "the text has capital letters, but the vocabulary is lower-cased",
        "the text is lower-cased, but the vocabulary is not",
    ),
    _Trait(
        re.compile(r"\w[.,;:!?]$").search,
        "the text is raw, but the vocabulary is of tokenized text",
        "the text is tokenized, but the vocabulary is of raw text",
    ),
    _Trait(
        re.compile("@@$|^\u2581").search,
        "the text is split into subwords (BPE), but the vocabulary is of whole words",
        "the vocabulary is of subwords (BPE), but the text is not split into them",
    ),
)


def warn_of_unknown_tokens(name: str, counts: Counter[str], vocab: Vocab, advice: str = "") -> None:
    """Warns if `vocab` lacks many of the counted tokens of the text `name`. `advice` is for when no cause is found."""
    ids = zip(counts.items(), vocab.encode(counts), strict=True)
    unknown = Counter({token: count for (token, count), number in ids if count and number == vocab.special.unk})
    share = unknown.total() / max(1, counts.total())
    if share < _LOW_SHARE:
        return
    causes = list(_causes(counts, unknown, vocab))
    if causes or (share >= _HIGH_SHARE and unknown.total() >= 10):
        logger.warning(
            "%s: %.1f%% of %s tokens are unknown, such as %s. %s",
            *(name, 100 * share, f"{counts.total():,}", name_some([repr(t[:30]) for t, _ in unknown.most_common(3)])),
            f"Likely cause: {'; '.join(causes)}."
            if causes
            else f"The text may be in another language or form than the vocabulary, or that is too small.{advice}",
        )


def require_known_script(name: str, characters: Counter[str], tokenizer: Tokenizer) -> None:
    """Refuses the text `name` if `tokenizer` lacks many of its counted characters, and warns if it lacks a few."""
    vocab = tokenizer.vocab
    known = set().union(*(entry for number, entry in enumerate(vocab.entries) if number not in vocab.special))
    visible = Counter({each: count for each, count in characters.items() if not each.isspace()})
    missing = Counter(
        {
            each: count
            for each, count in visible.items()
            if each not in known and vocab.special.unk in vocab.encode(tokenizer.tokenize(each))
        }
    )
    if not missing:
        return
    share = missing.total() / visible.total()
    message = (
        f"{name}: the vocabulary lacks {missing.total():,} of its characters ({share:.2%}), most often "
        f"{name_some([repr(each) for each, _ in missing.most_common()], 10)}. The model can neither read nor write "
        "them. Give --extend-vocab to add them."
    )
    if share >= _OTHER_SCRIPT_SHARE:
        raise InputError(message)
    logger.warning("%s", message)


def warn_of_rare_tokens(name: str, counts: Counter[str]) -> None:
    """Warns if most tokens occur only once. Their share is about that of the unknown tokens in new text."""
    once, total = sum(count == 1 for count in counts.values()), counts.total()
    if total >= 100 and once > total / 2:
        logger.warning(
            "%s: %.1f%% of the tokens occur only once, so about as many will be unknown in new text. Likely cause: "
            "it is raw text, which needs --subwords, such as char for single words or bpe:8000 for sentences.",
            *(name, 100 * once / total),
        )


class UnknownTokenCheck:
    """Checks the beginning of a text that arrives in parts, and warns at most once."""

    def __init__(self, name: str, tokenizer: Tokenizer, advice: str = "") -> None:
        self._name, self._tokenizer, self._advice = name, tokenizer, advice
        self._counts: Counter[str] = Counter()
        self._finished = False

    def add(self, lines: Iterable[str]) -> None:
        if not self._finished:
            self._counts.update(itertools.chain.from_iterable(map(self._tokenizer.tokenize, lines)))
            if self._counts.total() >= _SAMPLE_TOKENS:
                self.finish()

    def finish(self) -> None:
        if not self._finished:
            warn_of_unknown_tokens(self._name, self._counts, self._tokenizer.vocab, self._advice)
        self._finished = True


def _causes(counts: Counter[str], unknown: Counter[str], vocab: Vocab) -> Iterator[str]:
    total = counts.total()
    for trait in _TRAITS:
        in_vocab = sum(bool(trait.holds(entry)) for entry in vocab.entries) / len(vocab)
        in_text, in_unknown = (
            sum(count for token, count in each.items() if trait.holds(token)) / total for each in (counts, unknown)
        )
        if in_vocab < 0.01 and in_unknown >= max(_LOW_SHARE, in_text / 2):
            yield trait.only_in_text
        elif in_vocab > 0.05 and in_text < 0.002 and total >= _TELLING_TOKENS:
            yield trait.only_in_vocab
