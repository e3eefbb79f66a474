"""The `Tokenizer` interface, which training, scoring and translating share, and the default one for whole words."""

import copy
import re
from abc import ABC, abstractmethod
from collections.abc import Iterable, Mapping, Sequence
from types import MappingProxyType
from typing import Any, ClassVar, NamedTuple

from sockeye_lite.core.plugins import Registry
from sockeye_lite.tokenization.sentences import Sentences
from sockeye_lite.tokenization.vocab import SpecialIds, Vocab


def tag_of(code: str) -> str:
    """Returns the tag that asks one of our own models for this language."""
    return f"<2{code}>"


class Frame(NamedTuple):
    """The ids that go around a text: before it, and after its </s>."""

    before: tuple[int, ...] = ()
    after: tuple[int, ...] = ()
    language: int | None = None  # the one of them that names the language

    @property
    def size(self) -> int:
        return len(self.before) + len(self.after)


class Tokenizer(ABC):
    """Converts between the text and the ids of one side of a model. A subclass says how a line splits into tokens."""

    # The values of --subwords that learn one, where N stands for a number. Default: its registered name.
    subwords_values: ClassVar[tuple[str, ...] | None] = None
    # It came with a model that another program trained, so it gets text as it is, without our normalisation.
    pretrained: ClassVar[bool] = False
    knows_all_text: ClassVar[bool] = False  # no character is ever unknown to it
    max_tokens: int | None = None  # the longest text that its model has positions for
    _tags: Mapping[str, str] = MappingProxyType({})

    def __init__(self, vocab: Vocab | None = None, model: bytes | None = None) -> None:
        """`model` is whatever else the tokenizer needs. It is stored with the vocabulary, and given back on loading."""
        self.vocab = vocab or Vocab()
        self.model = model

    @classmethod
    def learn(cls, subwords: "Subwords", lines: Iterable[str]) -> "Tokenizer":
        """Returns a new tokenizer for this training text. The caller adds the text's tokens to its vocabulary."""
        return cls()

    @abstractmethod
    def tokenize(self, line: str) -> list[str]:
        """Splits a line into tokens."""

    @abstractmethod
    def detokenize(self, tokens: Sequence[str]) -> str:
        """Joins tokens into a line."""

    def encode(self, lines: Sequence[str]) -> Sentences:
        return Sentences.from_lists([self.vocab.encode(self.tokenize(line)) for line in lines])

    def decode(self, ids: Iterable[int]) -> str:
        return self.detokenize(self.vocab.decode(ids))

    @property
    def special(self) -> SpecialIds:
        return self.vocab.special

    @property
    def settings(self) -> dict[str, Any]:
        """JSON values to store. If there are any, the constructor gets them back as a third argument."""
        return {}

    def frame(self, language: str | None, flag: str) -> Frame:
        """Returns the tokens around a text in this language. `flag` names the language's option in messages."""
        return Frame()

    @property
    def language_tokens(self) -> Mapping[str, str]:
        """The tokens, by language code, that tell a multilingual model a language."""
        return self._tags

    @property
    def tags(self) -> Mapping[str, str]:
        """The tokens, by language code, with which a source may begin to choose the language of its translation."""
        return self._tags

    def with_tags(self, tags: Mapping[str, str]) -> "Tokenizer":
        """Returns a copy that knows these `tags`. It splits them as it does any other word."""
        other = copy.copy(self)
        other._tags = dict(tags)
        return other

    @property
    def feature_ids(self) -> Sequence[int]:
        """The tokens, such as <PST>, that describe a word rather than spell it. They come first in a line."""
        return ()

    def split_tag(self, line: str) -> tuple[str, str]:
        """Returns the language tag that a line begins with, if any, and the rest."""
        tag, _, rest = line.partition(" ") if self._tags else ("", "", "")
        return (tag, rest) if tag in self._tags.values() else ("", line)

    def prefix_length(self, prefix: str) -> int:
        """Returns how many tokens come before a text that follows this prefix and a space."""
        return len(self.tokenize(prefix))

    def is_control(self, token: str) -> bool:
        """Says whether a token that the model may generate stands for no text."""
        return False

    def extensible(self) -> "Tokenizer":
        """Returns a tokenizer whose unknown tokens are fit to be added to the vocabulary."""
        return self

    def with_vocab(self, vocab: Vocab) -> "Tokenizer":
        """Returns a copy that splits text in the same way, and takes its ids from `vocab`."""
        other = copy.copy(self)
        other.vocab = vocab
        return other

    def splits_like(self, other: "Tokenizer") -> bool:
        return type(self) is type(other) and self.model == other.model


TOKENIZERS: Registry[type[Tokenizer]] = Registry("tokenizer")


class Subwords(str):
    """A value of --subwords, such as `bpe:8000`. It has a `name`, and a `size` that is 0 if none is given."""

    def __init__(self, text: str) -> None:
        known = {
            value: tokenizer
            for name, tokenizer in TOKENIZERS.items()
            for value in ((name,) if tokenizer.subwords_values is None else tokenizer.subwords_values)
        }
        self.name, colon, size = text.partition(":")
        value = self.name + ":N" * bool(colon)
        if value not in known or (colon and not re.fullmatch("[1-9][0-9]{0,6}", size)):
            *first, last = known
            raise ValueError(f"{', '.join(first)} or {last}")
        self.size, self.tokenizer = int(size or 0), known[value]

    def learn(self, lines: Iterable[str]) -> Tokenizer:
        return self.tokenizer.learn(self, lines)


@TOKENIZERS.register("words")
class WordTokenizer(Tokenizer):
    subwords_values = ("none",)

    def tokenize(self, line: str) -> list[str]:
        return line.split()

    def detokenize(self, tokens: Sequence[str]) -> str:
        return " ".join(tokens)

    def encode(self, lines: Sequence[str]) -> Sentences:
        return self.vocab.encode_words(lines)
