package migration

import (
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/trellisc/trellisc/emit"
	"github.com/trellisc/trellisc/ir"
)

// step is one direction of a migration.
type step struct {
	// install and remove have each view after those that it reads. The views to remove stand as they were installed.
	install, remove []record
	// owners gives each view that stays to the package of its record, or without an origin to none.
	owners []record
	// undo is set in a down part, which has no records and gives back what was taken over.
	undo bool
}

// scripts returns the migrations that take these steps: an upgrade of the core, the views, and their build.
func (t Tool) scripts(by origin, records []record, past history, options Options) []script {
	title, format := "trellisc_"+by.Name, past.format(by.Name)
	var scripts []script
	// An upgrade holds every captured table until it commits, so it shares its transaction with nothing.
	if format > 0 && format < emit.FormatVersion {
		summary := fmt.Sprintf("Upgrades the trellis schema to version %d. Installed views go on as they are, so it is never undone.", emit.FormatVersion)
		scripts = append(scripts, script{title: title + "_core", up: statements{opening(by, summary, nil) + emit.Core()}})
	}
	if len(records) == 0 {
		return scripts
	}
	up, down := steps(records, past)
	s := script{title: title, up: up.statements(), down: down.statements()}
	if format == 0 {
		s.up = slices.Insert(s.up, 0, emit.Core())
		s.down = append(s.down, "-- The trellis schema goes with the last view.\nSELECT trellis.remove_core();\n")
	}
	s.up[0] = opening(by, summarise(records), records) + s.up[0]
	if len(s.down) > 0 {
		s.down[0] = headerLine + "\n" + s.down[0]
	}
	switch {
	case options.NoBuild || t.noBuild:
	case t.buildsInline:
		s.upBuild, s.downBuild = up.build(options.BuildWait), down.build(options.BuildWait)
	case len(up.install) > 0:
		build := headerLine + "--\n" + up.build(options.BuildWait).text()
		return append(scripts, s, script{title: title + "_build", up: statements{build}, alone: true})
	}
	return append(scripts, s)
}

// opening is the comment above an up part. It has the records that no script follows.
func opening(by origin, summary string, records []record) string {
	text := headerLine + "--\n-- " + summary + "\n" + jsonLine(packagePrefix, by)
	for _, r := range slices.Concat(having(removes, records), having(keeps, records)) {
		text += r.String()
	}
	return text + "\n"
}

func steps(records []record, past history) (up, down step) {
	down.undo = true
	for _, r := range records {
		before := past.latest(r.view())
		switch r.Action {
		case installs:
			up.install, up.owners = append(up.install, r), append(up.owners, r)
		case removes:
			// After a conflict a database may have either branch's version.
			up.remove = append(up.remove, having(installs, append(past.heads(r.view()), before))...)
		case keeps:
			up.owners = append(up.owners, record{Schema: r.Schema, Name: r.Name})
		}
		switch {
		case before.Action == installs:
			if r.Action != keeps {
				down.install = append(down.install, before)
			}
			down.owners = append(down.owners, before)
		case before.Action == keeps:
			down.owners = append(down.owners, record{Schema: r.Schema, Name: r.Name})
		case r.Action == installs:
			down.remove = append(down.remove, r)
		}
	}
	up.remove, down.install = lowerFirst(up.remove), lowerFirst(down.install)
	return up, down
}

// statements installs before it removes, as an old version may read a view that
// goes, and as a view that seems to go may be one that comes under a new name.
func (s step) statements() statements {
	var sql statements
	for _, views := range byOwner(readersOf(s.install, s.remove)) {
		sql = append(sql, "-- These views go, and must not hold back the ones that they read.\n"+removal("detach_listed", views, ""))
	}
	sql = append(sql, s.installStatements()...)
	// Each call takes its views from the top down, and so must the calls.
	for _, views := range slices.Backward(byOwner(s.remove)) {
		if s.undo {
			sql = append(sql, "-- Remove the views that came. One that took over a plain or materialized view becomes that again.\n"+
				removal("remove_listed", views, ", give_back => true"))
		} else {
			sql = append(sql, "-- Remove the views that have left their files.\n"+removal("remove_listed", views, ""))
		}
	}
	for _, views := range byOwner(s.owners) {
		comment, owner := "-- Only this package's migrations remove these views.\n", ir.QuoteLiteral(views[0].origin.mark())
		if views[0].origin.mark() == "" {
			comment, owner = "-- These views belong to no package's migrations.\n", "NULL"
		}
		sql = append(sql, comment+"SELECT trellis.list_views("+owner+", "+viewArray(views)+");\n")
	}
	return sql
}

// byOwner cuts records into runs that the database knows under one package.
func byOwner(records []record) (runs [][]record) {
	for i, r := range records {
		if i == 0 || r.origin.mark() != records[i-1].origin.mark() {
			runs = append(runs, nil)
		}
		runs[len(runs)-1] = append(runs[len(runs)-1], r)
	}
	return runs
}

func removal(function string, views []record, more string) string {
	var fingerprints []string
	for _, r := range views {
		fingerprints = append(fingerprints, r.Fingerprint)
	}
	return fmt.Sprintf("SELECT trellis.%s(%s, %s, fingerprints => %s%s);\n",
		function, ir.QuoteLiteral(views[0].origin.mark()), viewArray(views), textArray(fingerprints), more)
}

func (s step) installStatements() statements {
	if len(s.install) == 0 {
		return nil
	}
	var scripts []emit.Script
	var sql statements
	for _, r := range s.install {
		scripts = append(scripts, r.script())
		if s.undo {
			sql = append(sql, r.sql)
		} else {
			sql = append(sql, r.String())
		}
	}
	before, after := emit.Together(scripts)
	return slices.DeleteFunc(slices.Concat(statements{before}, sql, statements{after}), func(text string) bool { return text == "" })
}

func (s step) build(wait time.Duration) statements {
	if len(s.install) == 0 {
		return nil
	}
	return statements{fmt.Sprintf("-- Build the new versions and switch to them. The install has committed, so no writer waits.\n"+
		"CALL trellis.settle(%s, patience => '%g seconds');\n", viewArray(s.install), wait.Seconds())}
}

func summarise(records []record) string {
	var parts []string
	for _, does := range []struct {
		action
		verb string
	}{{installs, "Installs"}, {removes, "Removes"}, {keeps, "Lets go of"}} {
		if views := viewNames(having(does.action, records)); len(views) > 0 {
			parts = append(parts, does.verb+" "+strings.Join(views, ", ")+".")
		}
	}
	return strings.Join(parts, " ")
}

func having(does action, records []record) []record {
	return slices.DeleteFunc(slices.Clone(records), func(r record) bool { return r.Action != does })
}

func reads(upper, lower record) bool { return slices.Contains(upper.Tables, lower.view().String()) }

// readersOf returns those of candidates that read one of lowers.
func readersOf(lowers, candidates []record) []record {
	return slices.DeleteFunc(slices.Clone(candidates), func(upper record) bool {
		return !slices.ContainsFunc(lowers, func(lower record) bool { return reads(upper, lower) })
	})
}

// lowerFirst puts each view after those that it reads.
func lowerFirst(records []record) []record {
	var ordered []record
	seen := make([]bool, len(records))
	var visit func(int)
	visit = func(i int) {
		if seen[i] {
			return
		}
		seen[i] = true
		for j, lower := range records {
			if reads(records[i], lower) {
				visit(j)
			}
		}
		ordered = append(ordered, records[i])
	}
	for i := range records {
		visit(i)
	}
	return ordered
}

func viewNames(records []record) []string {
	var views []string
	for _, r := range records {
		views = append(views, r.view().String())
	}
	return views
}

func viewArray(records []record) string { return textArray(viewNames(records)) }

// textArray leaves out repeats.
func textArray(values []string) string {
	var literals []string
	for _, value := range values {
		if literal := ir.QuoteLiteral(value); !slices.Contains(literals, literal) {
			literals = append(literals, literal)
		}
	}
	return "ARRAY[" + strings.Join(literals, ", ") + "]"
}
