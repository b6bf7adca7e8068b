# rattler-build build --recipe packaging/conda --output-dir build/conda --channel conda-forge
# tests/test_packaging.py holds the version and the requirements to those of the wheel.

package:
  name: lionet
  version: 0.2.0

source:
  path: ../..

build:
  number: 0
  noarch: python
  script: python -m pip install --no-deps --no-build-isolation .
  python:
    entry_points:
      - singa = singa._cli:main

requirements:
  host:
    - python 3.11.*
    - hatchling >=1.27
    - pip
  run:
    - python >=3.11
    - cloudpickle >=3
    - filelock >=3.13
    - huggingface_hub >=1
    - jinja2 >=3.1
    - llvmlite >=0.45
    - ml_dtypes >=0.5,<0.7
    - narwhals >=2
    - numpy >=2.2.5
    - openpyxl >=3.1
    - pillow >=11.3
    - platformdirs >=4
    - pooch >=1.8
    - protobuf >=5
    - rich >=13
    - safetensors >=0.5
    - typer >=0.18

tests:
  - requirements:
      run:
        - pip
    script:
      - pip check
      - singa train --epochs 1

about:
  summary: An independent implementation of the Apache SINGA deep learning library, fast on CPUs
  license: Apache-2.0 AND MIT
  license_file:
    - LICENSE
    - src/singa/data/fashion_sample/LICENSE
