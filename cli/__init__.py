"""The command line: it parses, calls `sparsesplat.api` and prints."""
