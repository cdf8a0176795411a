"""Optional parts of a code server. Each module joins one package to the server through `Feature`."""
