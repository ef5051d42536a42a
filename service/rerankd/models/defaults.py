"""Defaults that more than one command shares."""

CHEAP_MODEL = "cross-encoder/ms-marco-TinyBERT-L2-v2"
STRONG_MODEL = "cross-encoder/ms-marco-MiniLM-L6-v2"
EMBEDDING_MODEL = "sentence-transformers/all-MiniLM-L6-v2"
