"""What commands do for an uploader: put a file in the inbox, read a list of files, and call the API."""
