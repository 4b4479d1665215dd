"""The work of each command. Only these modules, and the viewer, know both the workspace and the methods."""
