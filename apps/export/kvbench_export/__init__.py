"""Exports Hugging Face models as the TorchScript bundles that docs/models.md describes."""
