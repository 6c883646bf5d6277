site_name: rsa-jax
theme: readthedocs
strict: true
validation:
  omitted_files: warn
  unrecognized_links: warn
nav:
  - index.md
  - Using it: [tutorial.md, study-file.md, tables.md, people.md, models.md, own-model.md, inference.md]
  - After a fit: [results.md, publishing.md, comparing.md, batches.md]
  - Python: [python.md, api.md, webppl.md]
  - Classifiers: [principles.md, principles-scores.md]
  - Evidence: [papers.md, validation.md, benchmarks.md]
  - Contributing: [architecture.md, engine.md]
plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          options:
            heading_level: 3
            inherited_members: true
            separate_signature: true
            show_root_heading: true
            show_source: false
            filters: ["!^_"]
