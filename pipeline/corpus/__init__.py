"""The corpus on disk: its columns, manifests, reader and writer."""
