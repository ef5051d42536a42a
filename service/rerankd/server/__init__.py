"""Starting, reloading and draining a server, and its two transports. Wire types stop here."""
