"""What the command, the API and the dashboard change."""
