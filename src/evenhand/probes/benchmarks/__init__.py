"""Published benchmarks, each scored on its published scale."""
