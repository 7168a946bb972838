version: "2"

run:
  build-tags: [soak, slow]

linters:
  default: standard
  enable: [depguard, errorlint, gocritic, misspell, revive, unconvert]
  settings:
    depguard:
      rules:
        ir:
          list-mode: strict
          files: ["${config-path}/ir/**", "!$test"]
          allow: [$gostd, github.com/trellisc/trellisc/ir]
        runtime:
          list-mode: strict
          files: ["${config-path}/runtime/**", "!$test"]
          allow: [$gostd, github.com/jackc/pgx/v5, github.com/trellisc/trellisc/runtime]
        compiler:
          files: ["${config-path}/compiler/**", "!$test"]
          deny:
            - { pkg: github.com/trellisc/trellisc/emit, desc: compiler and emit meet only at ir }
            - { pkg: github.com/trellisc/trellisc/runtime, desc: the compiler runs nothing }
        emit:
          files: ["${config-path}/emit/**", "!$test"]
          deny:
            - { pkg: github.com/trellisc/trellisc/compiler, desc: compiler and emit meet only at ir }
            - { pkg: github.com/trellisc/trellisc/runtime, desc: emit only writes text }
        parser:
          files: [$all, "!${config-path}/compiler/**"]
          deny:
            - { pkg: github.com/pganalyze/pg_query_go, desc: the parser needs cgo and stays inside compiler }
  exclusions:
    presets: [std-error-handling]

formatters:
  enable: [gofmt]

issues:
  max-issues-per-linter: 0
  max-same-issues: 0
