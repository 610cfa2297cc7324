"""PostgreSQL: the connection, and the SQL that several programs share."""
