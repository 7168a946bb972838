package cli

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"slices"

	"github.com/spf13/cobra"

	"github.com/trellisc/trellisc/runtime"
)

// maxShownDifferences is per view. JSON has all of them.
const maxShownDifferences = 50

type verdict struct {
	View  string `json:"view"`
	Exact bool   `json:"exact"`
	// Repaired counts the differences that --repair found.
	Repaired    int          `json:"repaired"`
	Differences []difference `json:"differences"`
}

type difference struct {
	Relation string          `json:"relation"`
	Key      json.RawMessage `json:"key"`
	Expected json.RawMessage `json:"expected"`
	Actual   json.RawMessage `json:"actual"`
}

func (a *app) verifyCommand() *cobra.Command {
	var repair bool
	command := a.connected(&cobra.Command{
		Use:   "verify [VIEW]",
		Short: "Prove that each table equals its view",
		Long: `Compare each view's table and hidden state with its sources, and exit 1 on a difference.
It reads the sources in full, but blocks no writer and allows for pending changes.`,
		Example: `  trellisc verify
  trellisc verify revenue_by_region --repair`,
	}, func(ctx context.Context, rt *runtime.Runtime, views []runtime.View) error {
		return a.verify(ctx, rt, views, repair)
	})
	command.Flags().BoolVar(&repair, "repair", false, "recompute what differs, then verify again")
	return command
}

func (a *app) verify(ctx context.Context, rt *runtime.Runtime, views []runtime.View, repair bool) error {
	all, err := rt.Status(ctx, views...)
	if err != nil {
		return err
	}
	verdicts := []verdict{}
	var failures []error
	for _, status := range all {
		v, err := judge(ctx, rt, runtime.View{Name: status.View}, repair)
		if err != nil {
			failures = append(failures, err)
			continue
		}
		verdicts = append(verdicts, v)
		if !a.json {
			a.printVerdict(v)
		}
		if status.State != runtime.StateCurrent && status.State != runtime.StateBehind {
			a.note("warning: %s is %s; what is pending or held is not counted as a difference", status.View, status.State)
		}
	}
	if a.json {
		failures = append(failures, a.printJSON(verdicts))
	}
	err = errors.Join(failures...)
	if err == nil && slices.ContainsFunc(verdicts, func(v verdict) bool { return !v.Exact }) {
		return errFinding
	}
	return err
}

func judge(ctx context.Context, rt *runtime.Runtime, view runtime.View, repair bool) (verdict, error) {
	v := verdict{View: view.Name, Differences: []difference{}}
	found, err := rt.Verify(ctx, view)
	if repair && len(found) > 0 {
		v.Repaired = len(found)
		if err := rt.Repair(ctx, view); err != nil && !errors.Is(err, runtime.ErrHeld) {
			return v, err
		}
		found, err = rt.Verify(ctx, view)
	}
	for _, d := range found {
		v.Differences = append(v.Differences, difference(d))
	}
	v.Exact = len(found) == 0
	return v, err
}

func (a *app) printVerdict(v verdict) {
	switch {
	case v.Exact && v.Repaired > 0:
		a.line("%s is exact, after repairing %s", v.View, count(v.Repaired, "difference"))
	case v.Exact:
		a.line("%s is exact", v.View)
	default:
		a.line("%s has %s", v.View, count(len(v.Differences), "difference"))
	}
	shown := v.Differences[:min(len(v.Differences), maxShownDifferences)]
	for _, d := range shown {
		a.line("  %s %s", d.Relation, d.Key)
		a.line("    expected %s", cmp.Or(string(d.Expected), "no row"))
		a.line("    actual   %s", cmp.Or(string(d.Actual), "no row"))
	}
	if more := len(v.Differences) - len(shown); more > 0 {
		a.line("  and %d more, which --json lists", more)
	}
	if !v.Exact && v.Repaired > 0 {
		a.note("The repair was not enough; 'trellisc rebuild' builds the view afresh.")
	} else if !v.Exact {
		a.note("'trellisc verify --repair' corrects them.")
	}
}
