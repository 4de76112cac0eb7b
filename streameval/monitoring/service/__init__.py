"""A monitor over HTTP: its routes, its dashboard and its metrics."""
