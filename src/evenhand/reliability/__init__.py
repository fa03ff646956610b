"""How far to trust a judge: choosing it, stressing it and correcting for its errors."""
