"""The gRPC port: the SearchService's calls and messages."""
