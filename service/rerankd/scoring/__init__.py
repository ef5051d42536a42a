"""Models, the engines that run them, and the workers that share them between requests."""
