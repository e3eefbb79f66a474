"""Lets a model of words read the rows of a table, laid out as in training or without the column of answers."""

from collections.abc import Sequence

from sockeye_lite.core.errors import InputError
from sockeye_lite.tokenization.letters import LetterTokenizer, features_in, split_features
from sockeye_lite.tokenization.tokenizer import Tokenizer


class RowReader:
    def __init__(self, tokenizer: Tokenizer, column: int | None) -> None:
        """`column` had the words in training, counted from 1."""
        self._column = column
        self._letters = tokenizer if isinstance(tokenizer, LetterTokenizer) and tokenizer.has_features else None

    def read(self, line: str, number: int) -> str:
        """Returns the source in a line or row."""
        cells = line.split("\t")
        if not (self._letters and line.strip()):
            is_row = self._column and len(cells) >= max(2, self._column)
            return cells[(self._column or 1) - 1] if is_row else line
        text, features = self._split_row(cells, self._letters) if cells[1:] else split_features(line, bare=True)
        if not (text.strip() and features):
            raise InputError(
                f"Line {number}: {line[:40]!r} lacks {'features' if text.strip() else 'a word'}. "
                "Give the word and its features in two columns, or with a space between them, as in: walk V;PST"
            )
        return " ".join([text.strip(), *features])

    def unknown_features(self, source: str) -> list[str]:
        """Returns the names of those features of a source that the model has never seen."""
        letters = self._letters
        return [tag[1:-1] for tag in split_features(source, bare=False)[1] if not letters.knows(tag)] if letters else []

    def _split_row(self, cells: Sequence[str], letters: LetterTokenizer) -> tuple[str, list[str]]:
        """The features are in the last of the cells with the most known ones."""
        counts = [sum(map(letters.knows, features_in(cell))) for cell in cells]
        described = max(range(len(cells)), key=lambda place: (counts[place], place))
        text, own = split_features(cells[described], bare=True)
        if own and not any(map(letters.knows, features_in(text))):  # this cell has the word too
            return text, own
        others = [cell for place, cell in enumerate(cells) if place != described]
        is_whole = self._column and len(cells) >= max(3, self._column) and self._column != described + 1
        return cells[(self._column or 1) - 1] if is_whole else others[0], features_in(cells[described])
