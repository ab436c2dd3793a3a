"""What a regression can aim at, as settings. `metrics.objectives` has the formulas."""

from dataclasses import dataclass
from typing import Any, Literal, get_args

from pydantic import Field, model_validator

from refit_models.core.config import Config

LossName = Literal["squared", "absolute", "huber", "poisson", "tweedie", "gamma", "quantile"]
Link = Literal["identity", "log", "logit"]
"""The function from a prediction to its raw score."""
LOSS_NAMES: tuple[LossName, ...] = get_args(LossName)

METRIC_OF: dict[LossName, str] = {
    "squared": "rmse",
    "absolute": "mae",
    "huber": "huber_loss",
    "poisson": "poisson_deviance",
    "tweedie": "tweedie_deviance",
    "gamma": "gamma_deviance",
    "quantile": "quantile_loss",
}
_PARAMETERS = {"quantile": ("quantile", 0.5), "huber": ("huber_delta", 1.0), "tweedie": ("tweedie_power", 1.5)}


@dataclass(frozen=True)
class Objective:
    name: LossName = "squared"
    parameter: float = 0.0
    """The quantile, Huber's δ or Tweedie's power."""

    @property
    def metric(self) -> str:
        return METRIC_OF[self.name]

    @property
    def power(self) -> float | None:
        """p where the loss is the deviance of a label whose variance grows as its mean to the p."""
        return {"poisson": 1.0, "tweedie": self.parameter, "gamma": 2.0}.get(self.name)

    @property
    def link(self) -> Link:
        return "log" if self.power else "identity"

    @property
    def quantile(self) -> float | None:
        return {"absolute": 0.5, "quantile": self.parameter}.get(self.name)

    @property
    def estimate(self) -> str:
        """What a prediction is, of the label."""
        if self.quantile:
            return "the median" if self.quantile == 0.5 else f"the {self.quantile:g} quantile"
        return "Huber's robust mean" if self.name == "huber" else "the mean"


class ObjectiveConfig(Config):
    """The parameters of the named losses. Each learner declares `loss` itself, as some also take a function there."""

    quantile: float | None = Field(None, gt=0, lt=1)
    """For `loss: quantile`, which needs it: the share of labels that should lie below the prediction."""
    huber_delta: float | None = Field(None, gt=0)
    """For `loss: huber`: the error, in the label's unit, beyond which the loss is linear. Default: 1."""
    tweedie_power: float | None = Field(None, gt=1, lt=2)
    """For `loss: tweedie`: near 1 it is like `poisson`, and near 2 like `gamma`. Default: 1.5."""

    @property
    def loss_name(self) -> LossName | None:
        """None unless `loss` is one of the names."""
        loss = getattr(self, "loss", None)
        return loss if loss in LOSS_NAMES else None

    @property
    def objective(self) -> Objective:
        """Of a regression. A custom loss counts as `squared` here."""
        name = self.loss_name or "squared"
        key, default = _PARAMETERS.get(name, ("", 0.0))
        return Objective(name, getattr(self, key, None) or default)

    @model_validator(mode="after")
    def _parameters_suit_the_loss(self) -> "ObjectiveConfig":
        for name, (key, _) in _PARAMETERS.items():
            if getattr(self, key) is not None and self.loss_name != name:
                raise ValueError(f"`{key}` needs `loss: {name}`")
        if self.loss_name == "quantile" and self.quantile is None:
            raise ValueError("`loss: quantile` needs `quantile`, such as 0.9")
        return self


def spelt_loss(value: Any) -> Any:
    """For a `BeforeValidator`: a loss's name in any letter case. What may be `module:function` passes."""
    if not isinstance(value, str) or ":" in value:
        return value
    if (name := value.strip().lower()) not in LOSS_NAMES:
        raise ValueError(f"{value!r} is no loss; choose from {', '.join(LOSS_NAMES)}")
    return name
