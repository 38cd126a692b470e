"""Exports Hugging Face models as the TorchScript bundles that docs/bundles.md describes."""
