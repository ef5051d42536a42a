"""Judged queries, their measures, the replay of a plan, and paired statistics. It knows nothing of reports."""
