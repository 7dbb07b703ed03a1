"""tahr.evaluate and tahr.predict, and the logs that they share with training."""
