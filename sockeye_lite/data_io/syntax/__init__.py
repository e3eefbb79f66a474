"""Recognises file formats and parses XML, for corpus readers and for documents alike."""
