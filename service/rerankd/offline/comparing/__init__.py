"""`rerankd compare`: what each of several rerankers buys within a budget, on this machine."""
