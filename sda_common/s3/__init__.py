"""What the S3 inbox shares with the API and with `sda upload`."""
