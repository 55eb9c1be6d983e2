"""What `energy` and `bind` do in each rank of a user's job. It imports little."""
