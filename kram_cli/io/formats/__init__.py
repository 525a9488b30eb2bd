"""The formats that a file can have. Each has a function that opens a file as a `Table`."""
