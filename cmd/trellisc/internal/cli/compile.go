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
	"github.com/trellisc/trellisc/emit"
	"github.com/trellisc/trellisc/ir"
)

type compileOptions struct {
	input              compiler.Input
	out, goPackage     string
	tool, migrationDir string
	check              bool
}

type compileResult struct {
	Views       []string              `json:"views"`
	Changes     []fileChange          `json:"changes"`
	Diagnostics []compiler.Diagnostic `json:"diagnostics"`
	// Indexes are CREATE INDEX statements that make a recompute cheap.
	Indexes []string `json:"indexes"`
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
		Short: "Compile views into install.sql, uninstall.sql and a Go package",
		Long: `Compile each CREATE VIEW of the files into SQL that maintains it, and a Go package that reads it.
A failed compile writes nothing. No database is needed.`,
		Example: `  trellisc compile view.sql
  trellisc compile reports/*.sql --schema db/migrations --out internal/views
  trellisc compile view.sql --schema db/migrations --migration goose
  trellisc compile view.sql --check`,
		RunE: func(command *cobra.Command, files []string) error {
			o.input.Files = files
			return a.compile(command.Context(), o)
		},
	}
	a.inputFlags(command, &o.input)
	flags := command.Flags()
	flags.StringVar(&o.out, "out", "", "write to `DIR` (default: views, beside the first FILE)")
	flags.StringVar(&o.goPackage, "package", "", "`NAME` of the Go package (default: that of your files in --out, else from its name)")
	flags.BoolVar(&o.check, "check", false, "write nothing; print a diff and exit 1 if the output is stale")
	flags.StringVar(&o.tool, "migration", "", "also write a migration for `TOOL`: "+strings.Join(migration.Names(), ", "))
	flags.StringVar(&o.migrationDir, "migrations-dir", "",
		"write it to `DIR` (default: the --schema folder, else migrations, beside the first FILE)")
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
	command.Flags().StringArrayVar(&input.Schemas, "schema", nil,
		"`PATH` of a DDL file, a dump or a migrations folder; repeatable (default: schema.sql, beside the first FILE)")
	command.Flags().StringVar(&input.DatabaseURL, "database-url", "", "also read the catalog of the server at `URL`")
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
	changes, err := o.plan(compiled.Program, migrations)
	if err = cmp.Or(err, ctx.Err()); err == nil && !o.check {
		err = output.Apply(changes)
	}
	if err != nil {
		return err
	}
	for _, view := range compiled.Program.Views {
		result.Views = append(result.Views, view.Name.String())
		for _, index := range view.RecomputeIndexes() {
			if !slices.Contains(result.Indexes, index) {
				result.Indexes = append(result.Indexes, index)
			}
		}
	}
	for _, change := range changes {
		result.Changes = append(result.Changes, describeChange(change, o.check))
	}
	if err := a.printCompile(result, o); err != nil || len(changes) == 0 {
		return err
	}
	if o.check {
		a.note("trellisc: %s out of date; compile again without --check", count(len(changes), "file"))
		return errFinding
	}
	a.adviseOnOutput(result.Indexes, changes)
	return nil
}

// adviseOnOutput speaks only when something was written, so that a build that changes nothing stays quiet.
func (a *app) adviseOnOutput(indexes []string, changes []output.Change) {
	if slices.ContainsFunc(changes, func(c output.Change) bool { return c.New == nil && strings.HasSuffix(c.Path, "_view.go") }) {
		a.note("warning: a view has left this output, but stays wherever it is installed until 'trellisc uninstall VIEW' removes it")
	}
	if len(indexes) > 0 {
		a.note("hint: these indexes, if you lack them, make a recompute or a release cheap; ordinary changes need none")
	}
	for _, index := range indexes {
		a.note("  %s", index)
	}
}

// complete checks the options and fills in the defaults. It returns the migrations to add to, if any.
func (o *compileOptions) complete() (*migration.Folder, error) {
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
		if o.migrationDir != "" {
			return nil, errors.New("--migrations-dir needs --migration, to name the tool")
		}
		return nil, nil
	}
	tool, err := migration.ToolNamed(o.tool)
	if err != nil {
		return nil, err
	}
	dir := cmp.Or(o.migrationDir, lastFolder(o.input.Schemas), filepath.Join(beside, "migrations"))
	if sameFolder(dir, o.out) {
		return nil, errors.New("--out and --migrations-dir must differ, or the tool would find install.sql among its migrations")
	}
	return &migration.Folder{Tool: tool, Dir: dir, Package: o.goPackage}, nil
}

func sameFolder(a, b string) bool {
	a, errA := filepath.Abs(a)
	b, errB := filepath.Abs(b)
	return errA == nil && errB == nil && a == b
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

func (o *compileOptions) plan(program *ir.Program, migrations *migration.Folder) ([]output.Change, error) {
	files, err := emit.Go(program, o.goPackage)
	if err != nil {
		return nil, err
	}
	files["install.sql"] = []byte(emit.Install(program))
	files["uninstall.sql"] = []byte(emit.Uninstall(program))
	changes, err := output.Plan(o.out, files)
	if err != nil || migrations == nil {
		return changes, err
	}
	added, err := migrations.Plan(program, time.Now())
	return append(changes, added...), err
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
