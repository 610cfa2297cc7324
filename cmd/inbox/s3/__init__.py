"""The S3 inbox: as much of S3 as clients need to upload, with one bucket for each user."""
