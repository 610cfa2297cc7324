"""What uploaders run on their own computers. Apart from local_upload.py, it needs no server parts and no Linux."""
