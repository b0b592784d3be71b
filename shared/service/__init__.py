"""What both services do around their loops."""
