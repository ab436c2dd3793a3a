"""The peer of speed.py: LightGBM with its defaults, a DataFrame and FastAPI. Usage: fastapi_peer.py CSV PORT"""

import sys
from typing import Any

import fastapi
import lightgbm
import pandas as pd
import pydantic
import uvicorn

table = pd.read_csv(sys.argv[1])
labels = table.pop("income")
categories = {name: pd.CategoricalDtype(table[name].unique()) for name in table.select_dtypes(exclude="number")}
booster = lightgbm.LGBMClassifier(verbose=-1).fit(table.astype(categories), labels == ">50K").booster_
app = fastapi.FastAPI()


class Body(pydantic.BaseModel):
    rows: list[dict[str, Any]]


@app.post("/predict")
def predict(body: Body) -> dict[str, Any]:
    frame = pd.DataFrame(body.rows, columns=table.columns).astype(categories)
    chances = booster.predict(frame, num_threads=1).tolist()
    return {"answers": [{"prediction": ">50K" if p > 0.5 else "<=50K", "p_<=50K": 1 - p, "p_>50K": p} for p in chances]}


uvicorn.run(app, host="127.0.0.1", port=int(sys.argv[2]), log_level="warning", access_log=False)
