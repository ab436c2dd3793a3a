"""What a kind is given when it is asked for answers.

- `request`: the request, which reads a file as the model's training data was read, whole or in shards.
- `in_memory`: the same for rows that a program holds.
"""
