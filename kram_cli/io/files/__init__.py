"""Files and folders, local or remote, as a `Source` and a `Sink`."""
