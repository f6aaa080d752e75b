"""One module for each command. It has a click command called `command`."""
