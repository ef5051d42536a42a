"""`rerankd headroom`: what reranking can buy. Nothing here loads a model."""
