"""Does a judge favour its relatives? Measure it, correct for it, and find the relative."""
