"""Says where a request lost one document. It runs once the hits are settled, and changes none of them."""
