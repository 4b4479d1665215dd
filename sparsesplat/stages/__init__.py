"""One module for each command. Only this package knows the workspace."""
