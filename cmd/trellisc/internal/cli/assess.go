package cli

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/trellisc/trellisc/cmd/trellisc/internal/assess"
	"github.com/trellisc/trellisc/cmd/trellisc/internal/estimate"
	"github.com/trellisc/trellisc/cmd/trellisc/internal/output"
	"github.com/trellisc/trellisc/compiler"
	"github.com/trellisc/trellisc/ir"
)

type assessOptions struct {
	// input has the files among the arguments, and views the rest.
	input compiler.Input
	views []string
	write string
}

func (a *app) assessCommand() *cobra.Command {
	var o assessOptions
	command := &cobra.Command{
		Use:   "assess [VIEW | FILE]...",
		Short: "Say which views are worth maintaining, and what each would cost",
		Long: `Give a verdict on the database's plain and materialized views, or on the views of files: adopt, doubtful or refused.
The costs are estimated from the server's statistics. It writes nothing to the database and reads no table, so a standby will do.`,
		Example: `  trellisc assess --database-url postgres://localhost/shop
  trellisc assess revenue_by_region top_customers --write view.sql
  trellisc assess view.sql --json`,
		RunE: func(command *cobra.Command, args []string) error {
			for _, arg := range args {
				if info, err := os.Stat(arg); (err == nil && !info.IsDir()) || strings.EqualFold(filepath.Ext(arg), ".sql") {
					o.input.Files = append(o.input.Files, arg)
				} else {
					o.views = append(o.views, arg)
				}
			}
			return a.assess(command.Context(), o)
		},
	}
	a.databaseFlag(command)
	a.jsonFlag(command)
	variablesFlag(command, &o.input)
	command.Flags().StringVar(&o.write, "write", "", "write a view `FILE` that takes over the views named, or else those to adopt")
	return command
}

func (a *app) assess(ctx context.Context, o assessOptions) error {
	if err := o.checkWrite(); err != nil {
		return err
	}
	pool, err := a.connect(ctx, 1, a.logger())
	if err != nil {
		return err
	}
	defer pool.Close()
	// An empty URL leaves everything to the PG* variables, as for the pool.
	catalog, err := compiler.ReadServer(ctx, a.url())
	if err != nil {
		return err
	}
	assessor, err := assess.New(ctx, estimate.Session{Pool: pool}, catalog)
	if err != nil {
		return err
	}
	reports, err := a.reports(ctx, assessor, o)
	if err != nil {
		return err
	}
	if a.json {
		err = a.printJSON(reports)
	} else {
		a.printAssessment(reports, o.write == "")
	}
	if err != nil || o.write == "" {
		return err
	}
	return a.writeTakeOver(ctx, assessor, reports, o)
}

func (o assessOptions) checkWrite() error {
	if o.write == "" {
		return nil
	}
	if len(o.input.Files) > 0 {
		return errors.New("--write is for the views of the database; those of a FILE are ready to compile")
	}
	if _, err := os.Lstat(o.write); !errors.Is(err, fs.ErrNotExist) {
		return cmp.Or(err, fmt.Errorf("%s exists, and is not overwritten; give --write another name", o.write))
	}
	return nil
}

func (a *app) reports(ctx context.Context, assessor *assess.Assessor, o assessOptions) ([]assess.Report, error) {
	var names []ir.Name
	if len(o.views)+len(o.input.Files) == 0 {
		names = assessor.Views()
	}
	for _, view := range o.views {
		if name, err := assessor.Resolve(ctx, view); err != nil {
			return nil, err
		} else if !slices.Contains(names, name) {
			names = append(names, name)
		}
	}
	reports, spoke := []assess.Report{}, time.Now()
	for i, name := range names {
		if time.Since(spoke) > 5*time.Second {
			a.note("still assessing: %d of %s", i, count(len(names), "view"))
			spoke = time.Now()
		}
		report, err := assessor.View(ctx, name)
		if err != nil {
			return nil, err
		}
		reports = append(reports, report)
	}
	if len(o.input.Files) == 0 {
		return reports, nil
	}
	inFiles, diagnostics, err := assessor.Files(ctx, o.input)
	for _, diagnostic := range diagnostics {
		fmt.Fprintln(a.stderr, diagnostic)
	}
	return append(reports, inFiles...), err
}

func (a *app) writeTakeOver(ctx context.Context, assessor *assess.Assessor, reports []assess.Report, o assessOptions) error {
	var chosen []string
	for _, report := range reports {
		if report.Verdict == assess.Adopt || len(o.views) > 0 {
			chosen = append(chosen, report.View)
		}
	}
	text, taken, err := assessor.TakeOver(ctx, chosen)
	if err != nil {
		return err
	}
	if len(taken) == 0 {
		a.note("warning: there is no view to take over, so %s is not written", o.write)
		return nil
	}
	if err := output.Apply([]output.Change{{Path: o.write, New: []byte(text)}}); err != nil {
		return err
	}
	a.note("Wrote %s, which takes over %s. Next, run 'trellisc compile' on it, with --schema or --database-url.", o.write, strings.Join(taken, ", "))
	return nil
}

func (a *app) printAssessment(reports []assess.Report, offerWrite bool) {
	if len(reports) == 0 {
		a.line("There is no view to assess.")
		return
	}
	table := [][]string{{"VIEW", "VERDICT", "ROWS", "STATE", "SOURCES", "QUERY", "BUILD"}}
	for _, r := range reports {
		row := []string{r.View, string(r.Verdict), "-", "-", "-", "-", "-"}
		if r.Rows > 0 {
			row = append(row[:2], strconv.FormatInt(r.Rows, 10), size(r.StateBytes), size(r.SourceBytes), seconds(r.QuerySeconds), seconds(r.BuildSeconds))
		}
		table = append(table, row)
	}
	a.table(table)
	for _, r := range reports {
		a.line("")
		a.printReport(r)
	}
	if offerWrite && slices.ContainsFunc(reports, func(r assess.Report) bool { return r.Verdict == assess.Adopt && r.Kind != assess.InFile }) {
		a.note("The figures are estimates. 'trellisc assess [VIEW]... --write view.sql' writes the file that takes views over.")
	}
}

func (a *app) printReport(r assess.Report) {
	a.line("%s: %s: %s", r.View, r.Verdict, r.Reason)
	if r.Remedy != "" {
		a.line("  remedy: %s", r.Remedy)
	}
	for _, c := range r.Changes {
		rate := ""
		if c.WritesPerSecond != nil {
			rate = ", at " + strconv.FormatFloat(*c.WritesPerSecond, 'f', -1, 64) + " writes a second"
		}
		a.line("  a change to %s touches %s in %s%s", c.Table, count(max(1, int(c.Rows)), "row"), seconds(c.Seconds), rate)
	}
	for i, usage := range []*assess.Usage{r.Reads, r.Refreshes} {
		if usage != nil {
			a.line("  %s took %s in %s, over the last %s",
				[]string{"reads", "refreshes"}[i], seconds(usage.Seconds), count(int(usage.Calls), "call"), seconds(usage.Observed))
		}
	}
	if len(r.TakeOverWith) > 0 {
		a.line("  take over with it, as --write does: %s", strings.Join(r.TakeOverWith, ", "))
	}
	for _, setting := range r.Settings {
		a.line("  setting: %s", setting)
	}
	for _, index := range r.Indexes {
		effect := "makes a recompute cheap"
		if i := slices.IndexFunc(r.Savings, func(s assess.Saving) bool { return s.Index == index }); i >= 0 {
			effect = "saves " + size(r.Savings[i].StateBytes) + " of state"
		}
		a.line("  index: %s  -- %s", index, effect)
	}
	for _, note := range r.Notes {
		a.line("  note: %s", note)
	}
}

func seconds(figure float64) string {
	d := time.Duration(figure * float64(time.Second))
	if d < time.Millisecond {
		return d.Round(time.Microsecond).String()
	}
	return brief(d)
}
