"""Users' files: naming them, listing them, reading them, and publishing an output folder."""
