"""The modules that run in a peer's own environment, that of kvpress or of llama.cpp."""
