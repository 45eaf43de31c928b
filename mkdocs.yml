site_name: pyshard
site_description: Fast and safe reading and writing of sharded Zarr arrays
site_dir: build/site
use_directory_urls: false # so that the pages also open from a folder
exclude_docs: |
  /site/*
  !/site/style.css
extra_css: [site/style.css]
hooks: [docs/site/pages.py]

theme:
  name: material
  font: false # the site asks no other server for anything
  features: [content.code.copy, navigation.footer, navigation.sections, search.highlight]
  palette:
    - { media: "(prefers-color-scheme: light)", scheme: default, primary: teal }
    - { media: "(prefers-color-scheme: dark)", scheme: slate, primary: teal }

markdown_extensions:
  - attr_list
  - pymdownx.details
  - pymdownx.superfences
  - toc: { permalink: true, toc_depth: 3 }

validation:
  omitted_files: warn
  absolute_links: warn
  unrecognized_links: warn
  anchors: warn

nav:
  - Start:
      - Overview: index.md
      - guide.md
      - writes.md
      - migrating.md
  - Reading and computing:
      - reading.md
      - views.md
      - async.md
      - statistics.md
      - blocks.md
  - Getting data in:
      - streams.md
      - bulk.md
      - tiff.md
      - datasets.md
  - Working with others:
      - stores.md
      - ome.md
      - napari.md
      - ecosystem.md
  - Reference:
      - api.md
      - reference/functions.md
      - reference/arrays.md
      - reference/groups.md
      - reference/ome.md
      - reference/stores.md
      - reference/errors.md
      - reference/command.md
      - c-api.md
  - Facts:
      - formats.md
      - platforms.md
      - limits.md
      - tested.md
      - benchmarks.md
      - CHANGELOG.md
  - For contributors:
      - architecture.md
      - contributing/checks.md
      - contributing/rules.md
      - contributing/stored-files.md
      - contributing/files.md
      - contributing/network.md
