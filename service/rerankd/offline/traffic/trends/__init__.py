"""`rerankd traffic`: how search did over time, and what changed when it got worse. Start at analysis.py."""
