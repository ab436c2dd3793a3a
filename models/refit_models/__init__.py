"""The mathematics of Refit: learners, optimizers and metrics. Nothing here knows TFX or Beam."""
