"""The default method. `method.py` lists its steps, and `settings.py` its constants."""
