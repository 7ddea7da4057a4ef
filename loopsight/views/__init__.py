"""Ways to look at a run: the terminal, diagrams and the web viewer."""
