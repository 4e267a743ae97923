site_name: Sensemble
strict: true
theme:
  name: material
  font: false
  features: [content.code.copy, navigation.sections]
markdown_extensions: [tables, pymdownx.superfences]
validation: {anchors: warn, omitted_files: warn, unrecognized_links: warn}
plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          paths: [client, solvers]
          options:
            preload_modules: [sensemble_solvers]
            docstring_options: {warn_missing_types: false}
            members_order: source
            show_root_heading: true
            show_if_no_docstring: true
            show_source: false
            show_bases: false
            merge_init_into_class: true
            filters: ["!^_"]
nav:
  - index.md
  - getting-started.md
  - Tutorials:
      - An epidemic: tutorials/epidemic.md
      - A field: tutorials/field.md
      - A network: tutorials/network.md
      - Optimal control: tutorials/control.md
      - A drug: tutorials/theophylline.md
      - A signalling pathway: tutorials/boehm.md
  - Writing jobs: [jobs.md, jumps.md, arrays.md, equations.md, files.md, analyses.md, second-derivatives.md, results.md]
  - Populations: [records.md, populations.md, simulation.md]
  - Running them: [console.md, python.md, frameworks.md, gpu.md, cli.md, rest.md, api.md]
  - Serving: [operations.md, deployment.md, cluster.md]
  - Inside: [engines.md, routing.md, accuracy.md, performance.md, architecture.md]
  - faq.md
  - glossary.md
