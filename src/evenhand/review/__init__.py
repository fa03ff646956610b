"""People label a sample of a run's replies, on a local page or in a spreadsheet."""
