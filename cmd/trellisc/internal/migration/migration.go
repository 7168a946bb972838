// Package migration writes what a compile changes as the next migration of a migration tool.
package migration

import (
	"cmp"
	"fmt"
	"slices"
	"time"

	"github.com/trellisc/trellisc/cmd/trellisc/internal/output"
	"github.com/trellisc/trellisc/emit"
	"github.com/trellisc/trellisc/ir"
)

// Folder is a folder of migrations, as one generated package sees it.
type Folder struct {
	Tool Tool
	Dir  string
	// Package and Out, the path from Dir to the package, tell our migrations from those of other compiles in the folder.
	Package, Out string
}

func (f Folder) origin() origin {
	return origin{Name: f.Package, Out: f.Out, Format: emit.FormatVersion}
}

// Options are the user's wishes for the next migration.
type Options struct {
	// NoBuild leaves builds to the workers. Otherwise a build waits for other transactions for at most BuildWait.
	NoBuild   bool
	BuildWait time.Duration
	// Reinstall names views to install although they have not changed, and Keep views not to remove.
	Reinstall, Keep []string
}

// Plan is the next migration. It has no changes if the folder is up to date.
type Plan struct {
	Changes []output.Change
	// Removed lists the views that it drops.
	Removed []ir.Name
	// Conflicts are what it settles.
	Conflicts []Conflict
	// LeftToWorkers is set if it builds nothing only because the tool cannot.
	LeftToWorkers bool
}

// Conflict is a view that two migrations have changed, each unaware of the other.
type Conflict struct {
	View  ir.Name
	Paths [2]string
}

// Plan returns the migration that leads from what the folder installs to program.
func (f Folder) Plan(program *ir.Program, options Options, now time.Time) (Plan, error) {
	folder, err := f.Tool.open(f.Dir)
	if err != nil {
		return Plan{}, err
	}
	var views []ir.Name
	for _, view := range program.Views {
		views = append(views, view.Name)
	}
	past, err := readHistory(f.Tool, folder.entries(), views)
	if err != nil {
		return Plan{}, err
	}
	if err := options.checkNames(views, past.views); err != nil {
		return Plan{}, err
	}
	records := slices.Concat(f.changed(program, past, options), f.left(views, past, options))
	by := f.origin()
	by.Lineage = past.lineage(by)
	for i := range records {
		by.Lineage = cmp.Or(by.Lineage, records[i].ID)
		records[i].origin = by
	}
	scripts := f.Tool.scripts(by, records, past, options)
	if len(scripts) == 0 {
		return Plan{}, nil
	}
	for _, s := range scripts {
		if err := f.Tool.refuseDirectives(s); err != nil {
			return Plan{}, err
		}
	}
	versions, err := f.Tool.nextVersions(folder.entries(), len(scripts), now)
	if err != nil {
		return Plan{}, err
	}
	plan := Plan{LeftToWorkers: f.Tool.noBuild && !options.NoBuild && len(having(installs, records)) > 0}
	for _, r := range records {
		if r.Action == removes {
			plan.Removed = append(plan.Removed, r.view())
		}
		if a, b, found := past.rivals(r.view()); found {
			plan.Conflicts = append(plan.Conflicts, Conflict{r.view(), [2]string{a.path, b.path}})
		}
	}
	plan.Changes, err = folder.add(versions, scripts, now)
	return plan, err
}

// changed returns a record for each view that the folder does not leave as the program has it.
func (f Folder) changed(program *ir.Program, past history, options Options) []record {
	var records []record
	for _, view := range program.Views {
		script, latest := emit.ViewScript(view), past.latest(view.Name)
		_, _, contested := past.rivals(view.Name)
		if contested || latest.Action != installs || !sameSQL(latest.sql, script.SQL) ||
			!past.installedBy(f.origin(), view.Name) || names(options.Reinstall, view.Name) {
			records = append(records, newRecord(f.origin(), installs, script, past.heads(view.Name)))
		}
	}
	return records
}

// left returns a record for each view that was this package's, and is no longer among its views.
func (f Folder) left(views []ir.Name, past history, options Options) []record {
	var records []record
	for _, view := range past.views {
		latest := past.latest(view)
		_, _, contested := past.rivals(view)
		if slices.Contains(views, view) || !latest.listed || !latest.origin.is(f.origin()) || (latest.Action != installs && !contested) {
			continue
		}
		does := removes
		if names(options.Keep, view) {
			does = keeps
		}
		records = append(records, newRecord(f.origin(), does, emit.Script{View: view}, past.heads(view)))
	}
	return records
}

// names reports whether one of the words of a command line is the view's name, with or without its schema.
func names(words []string, view ir.Name) bool {
	return slices.Contains(words, view.String()) || slices.Contains(words, ir.QuoteIdent(view.Name))
}

// checkNames catches a slip in --keep, which would otherwise drop the view that it was to save.
func (o Options) checkNames(compiled, migrated []ir.Name) error {
	among := func(views []ir.Name, word string) bool {
		return slices.ContainsFunc(views, func(view ir.Name) bool { return names([]string{word}, view) })
	}
	for _, word := range o.Reinstall {
		if !among(compiled, word) {
			return fmt.Errorf("--reinstall %s names no view of this compile", word)
		}
	}
	for _, word := range o.Keep {
		if !among(migrated, word) {
			return fmt.Errorf("--keep %s names no view that these migrations could remove", word)
		}
	}
	return nil
}
