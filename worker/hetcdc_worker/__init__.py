"""The worker service: it stores replicas and runs jobs' rounds."""
