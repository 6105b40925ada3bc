"""The model file: its manifest, and a session that runs it on a device."""
