"""Finding out who an uploader is, from Central EGA's user directory or from an OpenID provider."""
