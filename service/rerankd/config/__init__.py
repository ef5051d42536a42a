"""The server's settings, in groups, and reading them from a file, variables and flags."""
