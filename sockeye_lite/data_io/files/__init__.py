"""One module for each format of text. It reads a corpus (`CorpusReader`), rewrites a `Document`, or does both."""
