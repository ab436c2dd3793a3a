"""One run of a job: the graph, how a run starts and ends, and running it on this machine.

- `graph`: the one graph, which every runner takes. `steps`: its two ends, Plan and Commit, and the same two for a
  user's own pipeline, ChampionResolver and RegistryPusher.
- `lifecycle`: `Run`, the start and the end of every run. `planning`: what the start freezes. `new_version`: what the
  end stores.
- `run`: `refit run`, in the folder of `workspace`, through one of `tfx_runners`. `head_start` and `importing` shorten
  the wait for TFX's import.
"""
