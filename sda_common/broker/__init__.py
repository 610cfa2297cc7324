"""The connection to RabbitMQ."""
