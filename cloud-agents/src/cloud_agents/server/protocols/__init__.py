"""One module for each wire format. Each translates its requests into calls of `TaskService`."""
