site_name: rawserve
# `make docs` gathers the pages there with the files that they link to, so that one link suits the site and a checkout.
docs_dir: build/manual
site_dir: build/site
strict: true
use_directory_urls: false

extra_css: [docs/site.css]

theme:
  name: readthedocs
  highlightjs: false

validation:
  omitted_files: warn
  unrecognized_links: warn
  anchors: warn

markdown_extensions:
  - pymdownx.highlight: { noclasses: true }
  - pymdownx.superfences
  - toc: { permalink: true }

hooks: [tools/api_page.py]

plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          paths: [service, models]
          options:
            heading_level: 3
            members: false
            merge_init_into_class: true
            separate_signature: true
            show_bases: false
            show_root_full_path: false
            show_root_heading: true
            show_source: false

nav:
  - Start:
      - Overview: README.md
      - docs/tutorial.md
      - docs/concepts.md
  - Make a model:
      - docs/training.md
      - docs/python.md
      - docs/sequences.md
      - docs/tables.md
      - docs/scale.md
      - docs/ranking.md
      - docs/compact.md
      - docs/standalone.md
      - docs/recipes.md
  - Bring a model:
      - docs/existing-models.md
      - docs/catboost.md
      - docs/plain-files.md
      - docs/migrating.md
  - Run the service:
      - docs/operations.md
      - docs/app.md
      - docs/rollouts.md
      - docs/drift.md
      - docs/benchmarking.md
      - docs/gpu.md
      - docs/containers.md
      - docs/kubernetes.md
      - docs/platforms.md
  - Reference:
      - docs/http.md
      - docs/protocols.md
      - docs/settings.md
      - docs/monitoring.md
      - docs/api.md
      - docs/spec.md
      - docs/data-files.md
      - docs/wrap-spec.md
      - docs/model-file.md
  - The project:
      - docs/performance.md
      - docs/training-results.md
      - docs/tested.md
      - docs/architecture.md
      - CONTRIBUTING.md
      - CHANGELOG.md
