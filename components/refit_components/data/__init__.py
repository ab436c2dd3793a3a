"""From users' files to typed Arrow tables. Nothing here imports TFX, so that `refit predict` starts quickly."""
