"""rerankd inside the caller's own process, with the client's methods and no server."""
