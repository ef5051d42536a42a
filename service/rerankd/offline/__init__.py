"""The tools that work from records and judgments, away from the request path."""
