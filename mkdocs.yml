site_name: Refit
site_description: Retrain a model on a schedule, and ship it only when it is no worse than the one in service.
use_directory_urls: false  # so that the pages also open from a folder

theme:
  name: readthedocs
  highlightjs: false  # browsers would fetch it from another host
  navigation_depth: 2
extra_css: [site.css]

validation:
  omitted_files: warn
  absolute_links: warn
  unrecognized_links: warn
  anchors: warn

nav:
  - index.md
  - tutorial.md
  - Running a job:
      - commands.md
      - data.md
      - events.md
      - gate.md
      - operating.md
      - report.md
      - registry.md
      - serving.md
  - Models:
      - gbdt.md
      - wals.md
      - embedding.md
      - transformer.md
      - optimizers.md
  - Clusters and other tools:
      - scaling.md
      - kubeflow.md
      - integrations.md
      - extending.md
      - components.md
      - migrating.md
  - Reference:
      - reference/job-file.md
      - reference/commands.md
      - reference/outputs.md
      - reference/python.md
      - reference/rules.md
      - reference/models.md
  - The project:
      - performance.md
      - tested.md
      - architecture.md
      - contributing.md
