"""An audit as a summary, as tables, as charts and as a page."""
