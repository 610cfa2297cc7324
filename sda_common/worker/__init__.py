"""How a daemon works on tasks: it claims them, keeps their leases, and commits their outcomes."""
