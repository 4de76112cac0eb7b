"""Monitoring of a model in production: joining late labels, the stored monitor, and its web service."""
