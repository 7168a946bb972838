package cli

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/spf13/cobra"

	"github.com/trellisc/trellisc/runtime"
)

// maxShownDifferences is per view. JSON has all of them.
const maxShownDifferences = 50

type verdict struct {
	View string `json:"view"`
	// Exact allows for what is pending or held.
	Exact   bool          `json:"exact"`
	State   runtime.State `json:"state"`
	Pending int64         `json:"pending"`
	Held    int64         `json:"held"`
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
		v, err := judge(ctx, rt, status, repair)
		if err != nil {
			failures = append(failures, err)
			continue
		}
		verdicts = append(verdicts, v)
		if !a.json {
			a.printVerdict(v)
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

// unverifiable says why a view in such a state has nothing to compare, or is not kept exact.
func unverifiable(status runtime.Status) error {
	switch status.State {
	case runtime.StateStopped:
		return fmt.Errorf("%s: %w: %s", status.View, runtime.ErrStopped, status.Error)
	case runtime.StateDetached:
		return fmt.Errorf("%s: %w", status.View, runtime.ErrDetached)
	case runtime.StateBuilding:
		return fmt.Errorf("%s is not built yet; 'trellisc drain' builds it", status.View)
	}
	return nil
}

func judge(ctx context.Context, rt *runtime.Runtime, status runtime.Status, repair bool) (verdict, error) {
	view, v := runtime.View{Name: status.View}, verdict{View: status.View, Differences: []difference{}}
	if err := unverifiable(status); err != nil {
		return v, err
	}
	found, err := rt.Verify(ctx, view)
	if repair && len(found) > 0 {
		v.Repaired = len(found)
		if err := rt.Repair(ctx, view); err != nil && !errors.Is(err, runtime.ErrHeld) {
			return v, err
		}
		found, err = rt.Verify(ctx, view)
	}
	if err != nil {
		return v, err
	}
	for _, d := range found {
		v.Differences = append(v.Differences, difference(d))
	}
	v.Exact = len(found) == 0
	after, err := rt.Status(ctx, view)
	for _, s := range after {
		v.State, v.Pending, v.Held = s.State, s.Pending, s.Held
	}
	return v, err
}

// allowance says in what an exact table may still differ from its query.
func (v verdict) allowance() string {
	var parts []string
	if v.Pending > 0 {
		parts = append(parts, count(int(v.Pending), "pending change"))
	}
	if v.Held > 0 {
		parts = append(parts, fmt.Sprintf("what 'trellisc held' lists (%d)", v.Held))
	}
	if len(parts) == 0 {
		return ""
	}
	return ", but for " + strings.Join(parts, " and ")
}

func (a *app) printVerdict(v verdict) {
	switch {
	case v.Exact && v.Repaired > 0:
		a.line("%s is exact, after repairing %s%s", v.View, count(v.Repaired, "difference"), v.allowance())
	case v.Exact:
		a.line("%s is exact%s", v.View, v.allowance())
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
