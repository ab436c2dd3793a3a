"""A request to the trees of the first story."""

import pandas as pd

from refit_pipelines.demo.story import Story


def tell(story: Story) -> None:
    story.say(
        "Any of these champions answers over HTTP, and the server follows each promotion. An absent field is a gap."
    )
    biopsy = pd.read_csv(story.folder / "new.csv").iloc[0]
    story.request("biopsies.yaml", biopsy[[name for name in biopsy.index if name.startswith("worst")]].to_dict())
