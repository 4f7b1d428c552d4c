site_name: compjax
site_description: Compositional vision in JAX
site_dir: out/site
strict: true
use_directory_urls: false

theme:
  name: material
  font: false
  features: [content.code.copy, navigation.sections, search.highlight]

validation:
  anchors: warn
  omitted_files: warn

nav:
  - Which job?: index.md
  - On your pictures: [count.md, detector.md, landmarks.md, video.md, inspector.md, classifier.md, reader.md, templates.md]
  - Your own models: [scenes.md, learning.md, bricks.md, numpyro.md, theory.md, scaling.md]
  - Reference: [api.md, command-line.md, files.md, front-ends.md, file-format.md, limits.md, benchmarks.md]
  - The mathematics: [mathematics.md, papers.md]
  - The project: [architecture.md, contributing.md]

markdown_extensions:
  - l2m4m:LaTeX2MathMLExtension
  - pymdownx.highlight
  - pymdownx.superfences

plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          paths: [.]
          options:
            heading_level: 2
            show_root_heading: true
            show_source: false
            show_bases: false
            show_signature_annotations: true
            separate_signature: true
            signature_crossrefs: true
            merge_init_into_class: true
            docstring_section_style: list
            docstring_options: {returns_multiple_items: false, returns_named_value: false}
            # Members that other parts of compjax, JAX or NumPyro call, and users should not.
            filters:
              - "!^_"
              - "!^tree_(un)?flatten"
              - "!^(fit|statistics|sign|event|reach|lattice|poses|tables|roomy_tables|translator|viewer|evidence|posed|probe|log_joints|log_ratios|batch_shape|offsets)$"
              - "!^(reader|sized|fitted|assembled|with_factors|symbols|stored|restored|binned|freed)$"
              - "!^(projects|support|postprocess_fn|sample_field|log_laws|perturbed|features|image_channels)$"
              - "!^(turn|aspects|mirror_signs|mirrored_sense)$"
