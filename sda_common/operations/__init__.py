"""What operators read and do. The command, the API and the dashboard are thin faces on these functions."""
