"""Evidence for the gate, made without training anything."""

from refit_components.gate.evidence import Estimate, Evaluation, Evidence, Gap, Measurements, Screening


def measurements(candidate=0.3, margin=0.005, **others):
    """Of models with these log losses. Each is measured against the candidate to within the margin."""
    fields = {key: others.pop(key) for key in list(others) if key in Measurements.model_fields and key != "baseline"}
    losses = {"candidate": candidate, "baseline": 0.7} | others
    gaps = {
        model: Gap(low=candidate - loss - margin, high=candidate - loss + margin)
        for model, loss in losses.items()
        if model != "candidate" and None not in (candidate, loss)
    }
    estimates = {
        model: {"log_loss": Estimate(value=loss, low=loss and loss - 0.01, high=loss and loss + 0.01)}
        for model, loss in losses.items()
    }
    usual = {"higher_is_better": {"log_loss": False}, "baseline": "the class priors", "units": 1000, "groups": 1000}
    return Measurements(**usual | {"estimates": estimates, "gaps": gaps} | fields)


def night(measured=None, screening=None, checks=None, registry=None, **evaluation):
    """A night of Refit's own pipeline, on which by default a candidate beats the champion."""
    evaluation = {"measurements": measured or measurements(champion=0.35), "rows": {"eval": 1000}} | evaluation
    return Evidence(Evaluation(**evaluation), Screening(**screening or {}), checks, registry)
