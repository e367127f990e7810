"""Corpus readers. To add a file format, write a reader and register it in `formats.py`.

This package is in no cache key: the keys hold the checksum of the cleaned text instead.
"""

from offlist.data.readers.loader import get_default_corpus_directory, read_corpus, read_lines

__all__ = ["get_default_corpus_directory", "read_corpus", "read_lines"]
