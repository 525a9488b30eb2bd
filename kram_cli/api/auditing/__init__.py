"""An audit is a list of checks. Each takes a `Subject` and gives sections of the report."""
