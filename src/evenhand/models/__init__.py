"""One small model interface and its back ends."""
