"""The load generator behind `rawserve bench`. It is internal: no name in here is public."""
