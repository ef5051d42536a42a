"""Metrics, spans, logs and the request log. All are read from a finished call, after its reply has gone."""
