"""Readers for the files that users bring: corpora, queries, qrels and runs."""
