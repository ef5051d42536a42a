"""The back end that runs in this process, on bm25s, faiss and SQLite."""
