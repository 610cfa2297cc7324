"""The way in: takes uploads and submissions, and announces what changes in the inbox."""
