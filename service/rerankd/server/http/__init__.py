"""The HTTP port: metrics, health, feedback, and the rerank routes of Cohere and TEI."""
