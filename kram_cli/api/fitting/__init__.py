"""Jobs that both erase and measure. They take arrays and return values."""
