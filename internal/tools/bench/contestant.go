package main

import (
	"context"
	_ "embed"
	"fmt"

	"github.com/trellisc/trellisc/internal/testkit/viewtest"
)

// workload is some data, and the views to keep of it.
type workload struct {
	dataSet
	views []view
	// joinIndexes are those that a peer needs to find the rows that join a changed one.
	joinIndexes string
	size
}

type view struct{ name, query string }

// contestant is a way to keep a workload's views.
type contestant struct {
	name    string
	scripts func(context.Context, workload) (scripts, error)
}

// scripts is a contestant's SQL, in the order of its use. Any of it may be empty.
type scripts struct {
	preload string // a library
	prepare string
	install string
	build   string
	analyze string
	catchUp string
	drop    string
	// builds counts the pages that have given way to a build.
	builds string
}

func (c contestant) as(name string) contestant {
	c.name = name
	return c
}

//go:embed sql/trigger.sql
var triggerSQL string

var (
	bare = contestant{"bare table", func(context.Context, workload) (scripts, error) { return scripts{}, nil }}

	trellisc = compiled("trellisc", "")
	live     = compiled("live view", "SET trellis.live = on;")

	refresh = contestant{"REFRESH", func(_ context.Context, w workload) (scripts, error) {
		return scripts{
			build:   w.eachView("CREATE MATERIALIZED VIEW %[1]s AS %[2]s;"),
			catchUp: w.eachView("REFRESH MATERIALIZED VIEW %[1]s;"),
			drop:    w.eachView("DROP MATERIALIZED VIEW %[1]s;"),
		}, nil
	}}

	pgIVM = contestant{"pg_ivm", func(_ context.Context, w workload) (scripts, error) {
		return scripts{
			preload: "pg_ivm",
			prepare: "CREATE EXTENSION pg_ivm;" + w.joinIndexes,
			build:   w.eachView("SELECT pgivm.create_immv('%[1]s', $$%[2]s$$);"),
			analyze: w.eachView("ANALYZE %[1]s;"),
			drop:    w.eachView("DROP TABLE %[1]s;"),
		}, nil
	}}

	// trigger keeps only the shop's revenue view.
	trigger = contestant{"trigger", func(_ context.Context, w workload) (scripts, error) {
		return scripts{prepare: w.joinIndexes, build: triggerSQL, analyze: "ANALYZE summary"}, nil
	}}
)

// compiled is trellisc, with some settings at the head of its view file.
func compiled(name, settings string) contestant {
	return contestant{name, func(ctx context.Context, w workload) (scripts, error) {
		output, err := viewtest.TryCompile(ctx, w.schema, settings+w.eachView("CREATE VIEW %[1]s AS %[2]s;"))
		if err == nil && output.Program == nil {
			err = fmt.Errorf("the compiler refused:\n%s", output.Diagnostics)
		}
		const drain = "CALL trellis.drain()"
		return scripts{
			install: output.Install, build: drain, catchUp: drain, drop: output.Uninstall,
			builds: "SELECT sum(builds_for_cost) FROM trellis.view",
		}, err
	}}
}

// eachView fills in a format with the name and the query of every view.
func (w workload) eachView(format string) (sql string) {
	for _, v := range w.views {
		sql += fmt.Sprintf(format, v.name, v.query) + "\n"
	}
	return sql
}
