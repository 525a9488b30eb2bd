"""An audit: the job that the command and `kram_cli.audit` both run."""
