site_name: jaxplain
site_description: Fast, exact explanations of Transformer text models, in JAX
site_dir: build/site
strict: true
use_directory_urls: false
validation: {anchors: warn, omitted_files: warn, unrecognized_links: warn}
hooks: [bench/report/reference.py]
theme:
  name: material
  font: false
  features: [navigation.sections, content.code.copy]
  palette:
    - {media: "(prefers-color-scheme: light)", scheme: default}
    - {media: "(prefers-color-scheme: dark)", scheme: slate}
markdown_extensions: [tables, pymdownx.superfences, toc]
nav:
  - index.md
  - Explain:
      - explaining.md
      - generation.md
      - citations.md
      - encoder-decoders.md
      - tasks.md
      - choosing.md
      - debugging.md
      - serving.md
      - patching.md
  - Evaluate and publish:
      - metrics.md
      - figures.md
      - reproduction.md
  - Build on it:
      - functions.md
      - training.md
      - extending.md
      - captum.md
  - Scale up:
      - accelerators.md
      - memory.md
      - performance.md
  - Reference:
      - methods.md
      - models.md
      - newer-models.md
      - command-line.md
      - input.md
      - formats.md
      - limits.md
      - api.md
  - Contribute:
      - architecture.md
