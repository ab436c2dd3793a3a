"""One run on this machine, from the plan to the record. It may import `graph` and all that lies below it."""
