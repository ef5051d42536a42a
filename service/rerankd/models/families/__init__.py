"""The kinds of reranker. Each file recognises one by its folder, and says how to ask it and read its answer."""
