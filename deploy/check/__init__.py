"""Runs the deployment for real. `run` is the entry point, and each file in `steps` is one step."""
