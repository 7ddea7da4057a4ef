"""One module for each cause, grouped by gate. Each defines `RULE`."""
