"""Files that are each one document: Markdown, reStructuredText, HTML, PDF and plain text."""
