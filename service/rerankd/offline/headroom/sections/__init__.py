"""One module a section: its figures, which are its JSON, `measure` to find them and `describe` to show them."""
