"""RabbitMQ: the connection, and the messages that travel on it."""
