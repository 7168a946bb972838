package cli

import (
	"context"
	"encoding/json"
	"errors"
	"slices"

	"github.com/jackc/pgx/v5/pgconn"
	"github.com/spf13/cobra"

	"github.com/trellisc/trellisc/runtime"
)

// operation is a method of the runtime that changes one view.
type operation func(*runtime.Runtime, context.Context, runtime.View) error

// operator makes a command apply an operation to the view that it names, or else to each.
func (a *app) operator(command *cobra.Command, apply operation) *cobra.Command {
	return a.connected(command, func(ctx context.Context, rt *runtime.Runtime, named []runtime.View) error {
		views, err := orAll(ctx, rt, named)
		if err != nil {
			return err
		}
		var failures []error
		for _, view := range views {
			err := apply(rt, ctx, view)
			failures = append(failures, err)
			// Each further view would wait out its own retries.
			if _, unreachable := errors.AsType[*pgconn.ConnectError](err); unreachable || ctx.Err() != nil {
				break
			}
		}
		return a.conclude(ctx, rt, named, errors.Join(failures...), runtime.ErrHeld)
	})
}

// conclude prints the status that an operation has left, and turns its tolerated errors into warnings.
func (a *app) conclude(ctx context.Context, rt *runtime.Runtime, views []runtime.View, outcome error, tolerated ...error) error {
	var failures []error
	for _, err := range split(outcome) {
		if slices.ContainsFunc(tolerated, func(kind error) bool { return errors.Is(err, kind) }) {
			a.note("warning: %v", err)
		} else {
			failures = append(failures, err)
		}
	}
	if !onlyStopped(failures) {
		return errors.Join(failures...)
	}
	return errors.Join(append(failures, a.status(ctx, rt, views))...)
}

func (a *app) drainCommand() *cobra.Command {
	return a.connected(&cobra.Command{
		Use:   "drain [VIEW]",
		Short: "Bring views up to date once",
		Long: `Build what is unbuilt and apply everything committed so far. It is safe beside 'trellisc run'.
It warns of held rows and of paused or detached views, and exits 1 if a view is stopped.`,
		Example: `  trellisc drain
  trellisc drain revenue_by_region`,
	}, func(ctx context.Context, rt *runtime.Runtime, views []runtime.View) error {
		return a.conclude(ctx, rt, views, rt.Drain(ctx, views...), runtime.ErrHeld, runtime.ErrPaused, runtime.ErrDetached)
	})
}

func (a *app) releaseCommand() *cobra.Command {
	var source, key string
	command := a.operator(&cobra.Command{
		Use:   "release [VIEW]",
		Short: "Try held rows again now",
		Long:  "Try held rows again now, rather than at their next write or retry. A row that still fails is held again.",
		Example: `  trellisc release
  trellisc release revenue_by_region --source orders --key '{"id": 7}'`,
		Args: cobra.MatchAll(cobra.MaximumNArgs(1), func(_ *cobra.Command, views []string) error {
			if key != "" && source == "" {
				return errors.New("--key needs the --source table")
			}
			if source != "" && len(views) == 0 {
				return errors.New("--source needs a VIEW")
			}
			return nil
		}),
	}, func(rt *runtime.Runtime, ctx context.Context, view runtime.View) error {
		if source == "" {
			return rt.Release(ctx, view)
		}
		return rt.ReleaseKey(ctx, view, source, optionalJSON(key))
	})
	command.Flags().StringVar(&source, "source", "", "release only rows of this `TABLE`")
	command.Flags().StringVar(&key, "key", "", "release only the row with this key, a `JSON` object")
	return command
}

func (a *app) recomputeCommand() *cobra.Command {
	var source, key, prior string
	command := a.operator(&cobra.Command{
		Use:   "recompute VIEW --source TABLE --key JSON",
		Short: "Account for a row that was written with capture off",
		Long: `Have the next page recompute the cells of one source row from its table.
For a row that was deleted, or moved to another group, give its old values with --prior.`,
		Example: `  trellisc recompute revenue_by_region --source orders --key '{"id": 7}'
  trellisc recompute revenue_by_region --source orders --key '{"id": 8}' --prior '{"customer_id": 3}'`,
		Args: cobra.MatchAll(cobra.ExactArgs(1), func(*cobra.Command, []string) error {
			if source == "" || key == "" {
				return errors.New("recompute needs --source and --key")
			}
			return nil
		}),
	}, func(rt *runtime.Runtime, ctx context.Context, view runtime.View) error {
		return rt.Recompute(ctx, view, runtime.Row{Source: source, Key: optionalJSON(key), Prior: optionalJSON(prior)})
	})
	command.Flags().StringVar(&source, "source", "", "the row's `TABLE`")
	command.Flags().StringVar(&key, "key", "", "its primary key, a `JSON` object")
	command.Flags().StringVar(&prior, "prior", "", "the values that it had before, a `JSON` object")
	return command
}

func optionalJSON(text string) json.RawMessage {
	if text == "" {
		return nil
	}
	return json.RawMessage(text)
}

func (a *app) rebuildCommand() *cobra.Command {
	return a.operator(&cobra.Command{
		Use:     "rebuild [VIEW]",
		Short:   "Build views afresh, while readers keep the old rows",
		Example: "  trellisc rebuild revenue_by_region",
	}, (*runtime.Runtime).Rebuild)
}

func (a *app) pauseCommand() *cobra.Command {
	return a.operator(&cobra.Command{
		Use:     "pause [VIEW]",
		Short:   "Stop maintaining views, which stay readable and lose no change",
		Example: "  trellisc pause revenue_by_region",
	}, (*runtime.Runtime).Pause)
}

func (a *app) resumeCommand() *cobra.Command {
	return a.operator(&cobra.Command{
		Use:     "resume [VIEW]",
		Short:   "Maintain paused or stopped views again",
		Example: "  trellisc resume revenue_by_region",
	}, (*runtime.Runtime).Resume)
}

func (a *app) detachCommand() *cobra.Command {
	return a.operator(&cobra.Command{
		Use:   "detach [VIEW]",
		Short: "Let go of the sources, so that a column can be retyped",
		Long: `Drop the capture and hidden state of a view, or of all, so that a migration can change a column that it reads.
Its table stays readable. Installing it again builds it afresh.`,
		Example: `  trellisc detach revenue_by_region
  psql -c 'ALTER TABLE orders ALTER amount TYPE numeric'
  trellisc compile view.sql && trellisc install views`,
	}, (*runtime.Runtime).Detach)
}
