"""Refit beside the real MLflow, Airflow and Iceberg, each in the environment that `make test-ecosystem` builds."""

from pathlib import Path

TOOLS = Path(__file__).parents[2] / ".tools"
