"""What the bodies of requests and replies mean in each protocol. Nothing here knows of a transport."""
