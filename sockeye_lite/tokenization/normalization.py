"""The Unicode normalisation that all text goes through."""

import unicodedata


def normalize(text: str) -> str:
    """Composes accents (NFC), and drops the byte order marks that joining files leaves behind."""
    return text if text.isascii() else unicodedata.normalize("NFC", text.replace("\ufeff", ""))
