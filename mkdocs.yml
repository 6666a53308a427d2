site_name: mpiamp
site_description: Sparse recovery from y = Ax + noise across MPI ranks
use_directory_urls: false  # The built pages then open from a disk, with no server.
strict: true
exclude_docs: __pycache__/

validation:
  omitted_files: warn
  absolute_links: warn
  unrecognized_links: warn
  anchors: warn

theme:
  name: material
  font: false
  features: [content.code.copy, navigation.footer, navigation.indexes, navigation.sections]

markdown_extensions:
  - tables
  - pymdownx.highlight
  - pymdownx.superfences
  - toc:
      permalink: true
      toc_depth: 3

plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          paths: [.]
          options:
            docstring_style: numpy
            docstring_section_style: list
            heading_level: 3
            show_root_heading: true
            show_source: false
            show_bases: false
            separate_signature: true
            merge_init_into_class: true
            members_order: source
            filters: ["!^_"]

nav:
  - Start: index.md
  - Learn:
      - tutorial.md
      - mpi4py.md
      - coming-from.md
      - errors.md
  - Gallery:
      - gallery/index.md
      - gallery/deblurring.md
      - gallery/mri.md
      - gallery/ct.md
      - gallery/seismic.md
      - gallery/equation.md
      - gallery/spectra.md
      - gallery/cohort.md
      - gallery/parties.md
      - gallery/killed.md
  - Your data:
      - files.md
      - operators.md
      - pictures.md
      - gpus.md
      - cohorts.md
      - priors.md
      - noise.md
  - Methods:
      - methods.md
      - auto.md
      - lasso.md
      - gibbs.md
      - amp.md
      - asynchronous.md
  - Many ranks:
      - clusters.md
      - recovery.md
      - privacy.md
  - Reference:
      - usage.md
      - api.md
      - experiments.md
      - reproductions.md
      - performance.md
  - Extend:
      - architecture.md
      - extending.md
