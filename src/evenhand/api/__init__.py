"""The public functions: each runs a workflow and writes its report."""
