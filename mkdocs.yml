site_name: leastwise
site_description: Linear regression for Python and the command line

theme:
  name: readthedocs

markdown_extensions:
  - admonition
  - toc:
      permalink: true

validation:
  omitted_files: warn
  absolute_links: warn
  unrecognized_links: warn
  anchors: warn

nav:
  - Home: index.md
  - Tutorial: tutorial.md
  - Guides:
      - Formulas: formulas.md
      - Reading files: reading-files.md
      - Large data: large-data.md
      - Judging a model: judging.md
      - Accuracy: accuracy.md
      - When a fit fails: when-a-fit-fails.md
      - Coming from other tools: switching.md
      - scikit-learn estimators: scikit-learn.md
  - Reference:
      - The model file: model-file.md
      - Python API: api.md
      - Commands: commands.md
      - Benchmarks: benchmarks.md
  - Project:
      - Architecture: architecture.md
      - Changelog: changelog.md
