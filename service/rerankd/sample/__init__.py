"""The sample collection: a help centre for an invented product, in the BEIR layout."""

from pathlib import Path

FOLDER = Path(__file__).parent
QUERIES = FOLDER / "queries.jsonl"
QRELS = FOLDER / "qrels" / "test.tsv"
