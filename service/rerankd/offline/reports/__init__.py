"""What every report shares: words, tables, plots, and their forms in a terminal and on a page."""
