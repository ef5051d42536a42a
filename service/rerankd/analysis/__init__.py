"""What reranking can buy, worked out from runs, records and judgments. Nothing here loads a model."""
