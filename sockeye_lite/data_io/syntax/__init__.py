"""Recognises and parses the file formats of translators, for corpus readers and for documents alike."""
