"""The HTTP port: metrics, health, and the rerank routes of Cohere and TEI."""
