"""A recommender for a shop, on generated orders."""

import numpy as np
import pandas as pd

from refit_pipelines.demo.story import Story

_JOB = """\
name: shop
data:
  train: orders.csv
model:
  kind: wals
  row: customer
  column: product
  never_recommend: [postage]
"""
_HOBBIES = {
    "baking": "flour yeast whisk sieve scales apron cake-tin rolling-pin icing oven-glove",
    "camping": "tent stove torch compass flask mallet hammock sleeping-bag rucksack penknife",
    "cycling": "helmet pump bell saddle chain tyre pannier mudguard inner-tube bike-lock",
    "gardening": "spade rake hose seeds compost trowel shears flowerpot twine watering-can",
    "painting": "easel canvas palette brushes varnish charcoal gouache sketchbook pastels turpentine",
    "sewing": "needles thread thimble buttons pins zip linen bobbins tape-measure pincushion",
}
_CUSTOMERS = 600


def _orders() -> pd.DataFrame:
    """A customer buys each product of one hobby with probability 0.55, any other with 0.02, and always postage."""
    random = np.random.default_rng(0)
    products = np.array([names.split() for names in _HOBBIES.values()])
    own = np.arange(_CUSTOMERS)[:, None] % len(products) == np.arange(products.size) // products.shape[1]
    chances = np.column_stack([np.where(own, 0.55, 0.02), np.ones(_CUSTOMERS)])
    customers, bought = np.nonzero(random.random(chances.shape) < chances)
    return pd.DataFrame({"customer": customers + 1001, "product": np.append(products, "postage")[bought]})


def tell(story: Story) -> None:
    orders = _orders()
    orders.to_csv(story.folder / "orders.csv", index=False)
    story.say(
        "A shop wants recommendations. Its orders are generated: each customer has a hobby, which no column names."
    )
    story.write_job("shop.yaml", _JOB)
    story.run("shop.yaml")

    customer = orders[orders["customer"] == 1002]
    story.say(f"Customer 1002 has bought: {', '.join(customer['product'])}.")
    customer[["customer"]][:1].to_csv(story.folder / "customers.csv", index=False)
    story.predict("shop.yaml", "customers.csv", top=3)

    story.say("A visitor whom the model has never seen puts a spade and seeds in the basket.")
    (story.folder / "basket.csv").write_text("customer,product\nvisitor,spade\nvisitor,seeds\n")
    story.predict("shop.yaml", "basket.csv", top=3, overrides=["model.query=history"])
