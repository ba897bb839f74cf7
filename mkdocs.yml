site_name: fpdiag
site_dir: build/site
use_directory_urls: false  # so that the site opens from disk
theme:
  name: material
  font: false  # no request to a font host
  features: [content.code.copy, navigation.sections]
validation:
  omitted_files: warn
  unrecognized_links: warn
  anchors: warn
markdown_extensions:
  - pymdownx.superfences
  - pymdownx.tasklist
plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          options:
            docstring_style: google
            show_root_heading: true
            show_source: false
            separate_signature: true
            show_signature_annotations: true
            heading_level: 3
nav:
  - index.md
  - Datasets: [data.md, downloading.md, building.md, importing.md, recipes.md, audio.md, perturbations.md, generators.md, vocoders.md, vctk10.md]
  - Models: [attributors.md, models.md, evaluating.md, adaptive.md, comparing.md, verification.md, diagnosing.md, listening.md, gpus.md]
  - Sharing: [publishing.md, leaderboard.md]
  - Results: [baselines.md, findings.md, speed.md]
  - Reference: [status.md, architecture.md, api.md]
