"""The fork server, and the work of the processes that it forks."""
