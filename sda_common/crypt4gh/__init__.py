"""The Crypt4GH format: headers, keys and segments."""

import logging

# The crypt4gh package logs private keys and data keys, and an error for each packet meant for someone else.
logging.getLogger("crypt4gh").setLevel(logging.CRITICAL + 1)
