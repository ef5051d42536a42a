"""Shares the models between requests: the workers, their queue, the cost model and the caches."""
