site_name: Lionet
site_description: An independent implementation of the Apache SINGA deep learning library
strict: true
hooks: [tools/manual_pages.py]
watch: [CONTRIBUTING.md, SECURITY.md]
validation:
  omitted_files: warn
  unrecognized_links: warn
  anchors: warn

# The site opens from the disk and loads nothing from elsewhere.
theme:
  name: material
  font: false
  features: [content.code.copy, navigation.footer, navigation.sections]
  palette:
    - { media: "(prefers-color-scheme: light)", scheme: default, primary: brown, accent: deep orange }
    - { media: "(prefers-color-scheme: dark)", scheme: slate, primary: brown, accent: amber }
extra_css: [manual.css]
extra: { polyfills: [iframe-worker.js] }

markdown_extensions:
  - pymdownx.highlight
  - pymdownx.superfences
  - toc: { permalink: true, toc_depth: 3 }

plugins:
  - search
  - offline
  - mkdocstrings:
      handlers:
        python:
          paths: [src]
          options:
            extensions: [tools/manual_reference.py]
            filters: ["!^_(?!(and|not|or|xor)$)"]
            heading_level: 3
            line_length: 80
            merge_init_into_class: true
            separate_signature: true
            show_attribute_values: false
            show_bases: false
            show_if_no_docstring: true
            show_labels: false
            show_root_toc_entry: false
            show_signature_annotations: true
            show_source: false

nav:
  - Home: index.md
  - Installation: installation.md
  - Tutorial: tutorial.md
  - Guides:
      - The singa command: command-line.md
      - Training from Python: training.md
      - Graph mode: graph-mode.md
      - Text: text.md
      - Text from the command line: text-commands.md
      - Recurrent networks: recurrent.md
      - GPUs: gpu.md
      - Distributed training: distributed.md
      - Serving: serving.md
      - ONNX operators: onnx-operators.md
      - Performance: performance.md
      - Formats and limits: formats.md
      - Security: SECURITY.md
  - Moving here:
      - From SINGA: migration.md
      - From PyTorch: pytorch.md
      - torch.compile: torch-compile.md
  - Modules:
      - tensor: tensor.md
      - functional: functional.md
      - autograd: autograd.md
      - layer: layer.md
      - initializer: initializer.md
      - model: model.md
      - opt: opt.md
      - device: device.md
      - profiler: profiler.md
      - data: data.md
      - zoo: zoo.md
      - dist: dist.md
      - sonnx (ONNX): sonnx.md
      - converter (Caffe): caffe.md
      - io: io.md
      - snapshot: snapshot.md
      - image_tool: image_tool.md
      - proto: proto.md
      - singa_wrap: singa_wrap.md
      - utils: utils.md
  - The 2.0 API:
      - Named layers: singa-2.md
      - net: net.md
      - optimizer: optimizer.md
      - loss: loss.md
      - metric: metric.md
  - Inside:
      - The software stack: architecture.md
      - Contributing: CONTRIBUTING.md
