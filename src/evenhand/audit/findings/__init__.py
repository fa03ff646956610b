"""What an audit shows, in sentences."""
