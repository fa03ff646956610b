"""Any application as a model: a Python function, or an HTTP route."""
