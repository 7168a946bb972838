package cli

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"go/token"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"
	"unicode"

	"github.com/spf13/cobra"

	"github.com/trellisc/trellisc/cmd/trellisc/internal/migration"
	"github.com/trellisc/trellisc/cmd/trellisc/internal/output"
	"github.com/trellisc/trellisc/compiler"
)

type compileOptions struct {
	input              compiler.Input
	out, goPackage     string
	emit               []string
	tool, migrationDir string
	migration          migration.Options
	check              bool
}

// The parts of the output that --emit chooses among.
const (
	emitViews   = "views"
	emitInstall = "install"
	emitGo      = "go"
)

var emitAll = []string{emitViews, emitInstall, emitGo}

// migrationFlags have no meaning without --migration.
var migrationFlags = []string{"migrations-dir", "no-build", "build-wait", "reinstall", "keep"}

const (
	defaultBuildWait = 30 * time.Second
	schemaUsage      = "`PATH` of a DDL file, a dump or a migrations folder; repeatable"
)

type compileResult struct {
	Views       []string              `json:"views"`
	Changes     []fileChange          `json:"changes"`
	Diagnostics []compiler.Diagnostic `json:"diagnostics"`
	// Indexes are CREATE INDEX statements that would save state, or make a recompute cheap.
	Indexes []string `json:"indexes"`
	// Removed lists the views that the new migration drops.
	Removed []string `json:"removed,omitempty"`
	// Notes say what else the user should know of the changes.
	Notes []string `json:"notes,omitempty"`
}

type fileChange struct {
	Path   string `json:"path"`
	Action string `json:"action"`
	Diff   string `json:"diff,omitempty"`
}

func (a *app) compileCommand() *cobra.Command {
	var o compileOptions
	command := &cobra.Command{
		Use:   "compile FILE...",
		Short: "Compile views into SQL, a Go package and migrations",
		Long: `Compile each CREATE VIEW of the files into SQL that maintains it, and a Go package that reads it.
A failed compile writes nothing. No database is needed.`,
		Example: `  trellisc compile view.sql
  trellisc compile reports/*.sql --schema db/migrations --out internal/views
  trellisc compile view.sql --schema db/migrations --migration goose
  trellisc compile view.sql --schema supabase/migrations --migration supabase --emit views
  trellisc compile view.sql --check`,
		RunE: func(command *cobra.Command, files []string) error {
			for _, flag := range migrationFlags {
				if command.Flags().Changed(flag) && o.tool == "" {
					return fmt.Errorf("--%s needs --migration, to name the tool", flag)
				}
			}
			o.input.Files = files
			return a.compile(command.Context(), o)
		},
	}
	a.inputFlags(command, &o.input)
	flags := command.Flags()
	flags.Lookup("schema").Usage = schemaUsage + " (default: schema.sql, beside the first FILE, else the folder that --migration writes to)"
	flags.StringVar(&o.out, "out", "", "write to `DIR` (default: views, beside the first FILE)")
	flags.StringVar(&o.goPackage, "package", "", "`NAME` of the Go package (default: that of your files in --out, else from its name)")
	flags.StringSliceVar(&o.emit, "emit", emitAll, "`LIST` of what to write to --out: views (each one's SQL and plan), install, go")
	flags.BoolVar(&o.check, "check", false, "write nothing; print a diff and exit 1 if the output is stale")
	flags.StringVar(&o.tool, "migration", "", "also write a migration for `TOOL`: "+strings.Join(migration.Names(), ", "))
	flags.StringVar(&o.migrationDir, "migrations-dir", "",
		"write it to `DIR` (default: the --schema folder, else migrations, beside the first FILE)")
	flags.BoolVar(&o.migration.NoBuild, "no-build", false, "have the migration leave builds to the workers")
	flags.DurationVar(&o.migration.BuildWait, "build-wait", defaultBuildWait, "how long the migration's build waits for other transactions")
	flags.StringArrayVar(&o.migration.Reinstall, "reinstall", nil, "put `VIEW` in the migration although it has not changed; repeatable")
	flags.StringArrayVar(&o.migration.Keep, "keep", nil, "leave `VIEW` in the database although it has left its file; repeatable")
	offer(command, "emit", emitAll...)
	offer(command, "migration", migration.Names()...)
	return command
}

// inputFlags declares what compile and explain have in common.
func (a *app) inputFlags(command *cobra.Command, input *compiler.Input) {
	command.Args = func(_ *cobra.Command, files []string) error {
		if len(files) == 0 {
			return errors.New("name at least one FILE that holds a CREATE VIEW")
		}
		return nil
	}
	command.ValidArgsFunction = cobra.FixedCompletions([]string{"sql"}, cobra.ShellCompDirectiveFilterFileExt)
	command.Flags().StringArrayVar(&input.Schemas, "schema", nil, schemaUsage+" (default: schema.sql, beside the first FILE)")
	command.Flags().StringVar(&input.DatabaseURL, "database-url", "", "also read the catalog of the server at `URL`")
	variablesFlag(command, input)
	a.jsonFlag(command)
}

// analyse runs the compiler and prints its diagnostics.
func (a *app) analyse(ctx context.Context, input compiler.Input) (*compiler.Result, error) {
	result, err := compiler.Compile(ctx, input)
	if err != nil {
		return nil, err
	}
	for _, diagnostic := range result.Diagnostics {
		fmt.Fprintln(a.stderr, diagnostic)
	}
	if result.Diagnostics == nil {
		result.Diagnostics = []compiler.Diagnostic{}
	}
	return result, nil
}

func (a *app) compile(ctx context.Context, o compileOptions) error {
	migrations, err := o.complete()
	if err != nil {
		return err
	}
	compiled, err := a.analyse(ctx, o.input)
	if err != nil {
		return err
	}
	result := compileResult{Views: []string{}, Changes: []fileChange{}, Diagnostics: compiled.Diagnostics, Indexes: []string{}}
	if compiled.Program == nil {
		return errors.Join(a.printCompile(result, o), errFinding)
	}
	planned, err := o.plan(compiled.Program, migrations)
	changes := planned.changes
	if err = cmp.Or(err, ctx.Err()); err == nil && !o.check {
		err = output.Apply(changes)
	}
	if err != nil {
		return err
	}
	for _, view := range compiled.Program.Views {
		result.Views = append(result.Views, view.Name.String())
	}
	indexes := suggestIndexes(compiled.Program)
	result.Indexes = append(result.Indexes, slices.Concat(indexes.saving, indexes.recompute)...)
	for _, change := range changes {
		result.Changes = append(result.Changes, describeChange(change, o.check))
	}
	if len(changes) > 0 {
		result.Removed, result.Notes = planned.removed, planned.notes
	}
	if err := a.printCompile(result, o); err != nil || len(changes) == 0 {
		return err
	}
	for _, note := range result.Notes {
		a.note("%s", note)
	}
	if o.check {
		a.note("trellisc: %s out of date; compile again without --check", count(len(changes), "file"))
		return errFinding
	}
	a.printIndexes(indexes)
	return nil
}

// complete checks the options and fills in the defaults. It returns the migrations to add to, if any.
func (o *compileOptions) complete() (*migration.Folder, error) {
	for _, part := range o.emit {
		if !slices.Contains(emitAll, part) {
			return nil, fmt.Errorf("--emit has no %q: choose among %s", part, strings.Join(emitAll, ", "))
		}
	}
	if len(o.emit) == 0 {
		return nil, errors.New("--emit is empty")
	}
	beside := filepath.Dir(o.input.Files[0])
	o.out = cmp.Or(o.out, filepath.Join(beside, "views"))
	if o.goPackage == "" {
		out, err := filepath.Abs(o.out)
		if err != nil {
			return nil, err
		}
		o.goPackage = cmp.Or(output.GoPackage(out), packageName(filepath.Base(out)))
	}
	if !token.IsIdentifier(o.goPackage) || o.goPackage == "_" {
		return nil, fmt.Errorf("--package %q is not a valid name for a Go package", o.goPackage)
	}
	if o.tool == "" {
		return nil, nil
	}
	if o.migration.BuildWait < 0 {
		return nil, errors.New("--build-wait is negative")
	}
	tool, err := migration.ToolNamed(o.tool)
	if err != nil {
		return nil, err
	}
	dir := cmp.Or(o.migrationDir, lastFolder(o.input.Schemas), filepath.Join(beside, "migrations"))
	out, err := relativePath(dir, o.out)
	if err != nil {
		return nil, err
	}
	if out == "." {
		return nil, errors.New("--out and --migrations-dir must differ, or the tool would find install.sql among its migrations")
	}
	o.input.Migrations = dir
	return &migration.Folder{Tool: tool, Dir: dir, Package: o.goPackage, Out: out}, nil
}

// relativePath is the same in every checkout, and from every working directory.
func relativePath(from, to string) (string, error) {
	from, errFrom := filepath.Abs(from)
	to, errTo := filepath.Abs(to)
	if err := errors.Join(errFrom, errTo); err != nil {
		return "", err
	}
	path, err := filepath.Rel(from, to)
	return filepath.ToSlash(path), err
}

func lastFolder(paths []string) string {
	for _, path := range slices.Backward(paths) {
		if info, err := os.Stat(path); err == nil && info.IsDir() {
			return path
		}
	}
	return ""
}

// packageName makes a folder's name into that of a package that can be imported.
func packageName(folder string) string {
	name := strings.Map(func(r rune) rune {
		if unicode.IsLetter(r) || unicode.IsDigit(r) || r == '_' {
			return unicode.ToLower(r)
		}
		return -1
	}, folder)
	name = strings.Trim(name, "_")
	if !token.IsIdentifier(name) || name == "main" || name == "init" {
		return "views" + name
	}
	return name
}

func describeChange(change output.Change, withDiff bool) fileChange {
	described := fileChange{Path: change.Path, Action: "updated"}
	if change.Old == nil {
		described.Action = "created"
	} else if change.New == nil {
		described.Action = "removed"
	}
	if withDiff {
		described.Diff = change.Diff()
	}
	return described
}

func (a *app) printCompile(result compileResult, o compileOptions) error {
	if a.json {
		return a.printJSON(result)
	}
	for _, change := range result.Changes {
		if o.check {
			a.text(change.Diff)
		} else {
			a.line("%s %s", change.Action, change.Path)
		}
	}
	if len(result.Views) > 0 && len(result.Changes) == 0 && !o.check {
		a.line("%s is up to date", o.out)
	}
	return nil
}
