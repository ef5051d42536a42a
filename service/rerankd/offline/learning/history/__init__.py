"""Learning from click history, whose lists are made by searching again."""
