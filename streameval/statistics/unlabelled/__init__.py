"""What scores say before their labels come: how far they have drifted, and the metrics to expect."""
