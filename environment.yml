# The same environment as ./run makes, except that on Linux torch always brings 3 GB of CUDA.
# Create it from this folder.
name: offlist
channels:
  - conda-forge
  - nodefaults
dependencies:
  - python=3.11
  - pip
  # conda-forge has no Snakemake, and one set of pins serves both routes.
  - pip:
      - --constraint constraints.txt
      - --editable .[dev]
