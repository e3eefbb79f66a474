"""The Unicode normalisation that all text goes through, unless its model reads it verbatim."""

import unicodedata


def normalize(text: str, verbatim: bool = False) -> str:
    """Composes accents (NFC), and drops the byte order marks that joining files leaves behind.

    With `verbatim`, it only drops such a mark at the beginning of a line.
    """
    if text.isascii():
        return text
    if verbatim:
        return text.replace("\n\ufeff", "\n").removeprefix("\ufeff")
    return unicodedata.normalize("NFC", text.replace("\ufeff", ""))
