"""The TFX components, one module for each."""
