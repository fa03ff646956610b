"""HTML pages made from saved runs."""
