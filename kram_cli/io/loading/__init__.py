"""Reading an input and its label files into a `Dataset`."""
