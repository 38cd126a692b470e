"""What runs inside the environment of kvpress."""
