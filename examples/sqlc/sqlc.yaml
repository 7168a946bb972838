version: "2"
sql:
  - engine: postgresql
    # sqlc learns the maintained table's columns from the view's own file.
    schema: [migrations, view.sql]
    queries: query.sql
    gen:
      go:
        package: store
        out: store
        sql_package: pgx/v5
        omit_unused_structs: true
