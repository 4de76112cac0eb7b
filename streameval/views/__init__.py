"""What the command has to say about some results, in the order that it says it, as text or as JSON."""
