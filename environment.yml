# conda env create -f environment.yml   (from this folder; pyproject.toml lists the libraries)
name: lightning-ncf
channels:
  - conda-forge
  - nodefaults
dependencies:
  - python=3.11
  - pip
  - pip:
      - --editable .[dev]
