# The hooks run the locked tools in .venv, so that they agree with CI. Enable them with `.venv/bin/pre-commit install`.
repos:
  - repo: local
    hooks:
      - id: ruff-check
        name: ruff check
        entry: .venv/bin/ruff check --fix --force-exclude
        language: system
        types: [python]
      - id: ruff-format
        name: ruff format
        entry: .venv/bin/ruff format --force-exclude
        language: system
        types_or: [python, markdown]
      - id: pyright
        name: pyright
        entry: env PYRIGHT_PYTHON_IGNORE_WARNINGS=1 .venv/bin/pyright
        language: system
        files: ^src/.*\.py$
        require_serial: true
      - id: import-rules
        name: import rules
        entry: .venv/bin/lint-imports
        language: system
        files: ^src/.*\.py$
        pass_filenames: false
