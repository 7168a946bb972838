package cli

import (
	"fmt"
	"slices"
	"time"

	"github.com/trellisc/trellisc/cmd/trellisc/internal/migration"
	"github.com/trellisc/trellisc/cmd/trellisc/internal/output"
	"github.com/trellisc/trellisc/emit"
	"github.com/trellisc/trellisc/ir"
)

// generated is what a compile would change on disk, and what the user should know of it.
type generated struct {
	changes []output.Change
	// removed lists the views that the migration drops.
	removed []string
	notes   []string
}

func (g *generated) note(format string, args ...any) {
	g.notes = append(g.notes, fmt.Sprintf(format, args...))
}

func (o *compileOptions) plan(program *ir.Program, migrations *migration.Folder) (generated, error) {
	var g generated
	files, err := o.files(program, &g)
	if err != nil {
		return g, err
	}
	if g.changes, err = output.Plan(o.out, files); err != nil {
		return g, err
	}
	var next migration.Plan
	if migrations != nil {
		if next, err = migrations.Plan(program, o.migration, time.Now()); err != nil {
			return g, err
		}
	}
	if output.ViewsLost(g.changes, files) > len(next.Removed) {
		g.note("warning: a view has left this output, but stays wherever it is installed until 'trellisc uninstall VIEW' removes it")
	}
	g.addMigration(next, o.tool)
	return g, nil
}

// files returns what belongs in --out, by name.
func (o *compileOptions) files(program *ir.Program, g *generated) (files map[string][]byte, err error) {
	install := slices.Contains(o.emit, emitInstall)
	switch {
	case !slices.Contains(o.emit, emitGo):
		files = map[string][]byte{}
	case install:
		files, err = emit.Go(program, o.goPackage)
	default:
		files, err = emit.GoWithoutInstall(program, o.goPackage)
	}
	if err != nil {
		return nil, err
	}
	if install {
		files[output.InstallName], files[output.UninstallName] = []byte(emit.Install(program)), []byte(emit.Uninstall(program))
	}
	if slices.Contains(o.emit, emitViews) {
		g.notes = append(g.notes, output.AddViews(o.out, files, program)...)
	}
	return files, nil
}

func (g *generated) addMigration(next migration.Plan, tool string) {
	g.changes = append(g.changes, next.Changes...)
	for _, conflict := range next.Conflicts {
		g.note("warning: %s and %s both change %s, and neither knew of the other; a new migration makes it what its file says now",
			conflict.Paths[0], conflict.Paths[1], conflict.View)
	}
	for _, view := range next.Removed {
		g.removed = append(g.removed, view.String())
		g.note("warning: %s has left its file, so the new migration removes it, unless its table has been renamed; --keep %[1]s would leave it", view)
	}
	if next.LeftToWorkers {
		g.note("note: %s runs all migrations in one transaction, so the workers or 'trellisc drain' build the views afterwards", tool)
	}
}
