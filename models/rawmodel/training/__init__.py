"""The default network, and the trainer behind `rawmodel train`."""
