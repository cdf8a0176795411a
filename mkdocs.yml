site_name: Agora Workbench
site_description: An MCP server that gives an AI agent a scientist's tools and data

theme:
  name: material
  font: false # Material would load its fonts from another host.
  features: [content.code.copy, navigation.sections, navigation.footer, search.highlight]
  palette:
    - media: "(prefers-color-scheme: light)"
      scheme: default
      primary: teal
      toggle: {icon: material/weather-night, name: Dark theme}
    - media: "(prefers-color-scheme: dark)"
      scheme: slate
      primary: teal
      toggle: {icon: material/weather-sunny, name: Light theme}

extra_css: [tables.css]

extra:
  generator: false

markdown_extensions:
  - pymdownx.highlight
  - pymdownx.superfences
  - toc: {permalink: true, toc_depth: 3}

plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          paths: [src]
          options:
            docstring_options: {warn_missing_types: false}
            filters: ["!^_"]
            heading_level: 3
            members_order: source
            merge_init_into_class: true
            separate_signature: true
            show_bases: false
            show_root_full_path: false
            show_root_heading: true
            show_signature_annotations: true
            show_source: false

validation:
  omitted_files: warn
  unrecognized_links: warn
  anchors: warn

nav:
  - Home: index.md
  - Tutorial: tutorial.md
  - Examples: examples.md
  - Building a server:
      - configuration.md
      - commands.md
      - environments.md
      - tools.md
      - tool-search.md
      - skills.md
      - mcp-servers.md
      - sidecars.md
      - data.md
      - catalog.md
  - Using a server:
      - clients.md
      - running-code.md
      - sessions.md
      - activity.md
  - Operating a server:
      - security.md
      - authentication.md
      - hosting.md
      - connectors.md
      - deployment.md
      - ray.md
      - monitoring.md
  - Reference:
      - reference/settings.md
      - reference/commands.md
      - reference/mcp-tools.md
      - reference/python.md
      - limits.md
  - About:
      - architecture.md
      - benchmarks.md
      - migrating.md
