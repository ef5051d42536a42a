"""`rerankd judge`: first judgments, from people or from a language model."""
