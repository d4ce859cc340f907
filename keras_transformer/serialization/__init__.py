"""Saving, copying, freezing and quantising layers."""
