package runtime

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"sync/atomic"

	"github.com/jackc/pgx/v5"
)

// keeper does what Run must do now and then, apart from the scheduler so that it never delays a page.
type keeper struct {
	*Runtime
	// configured holds the registered names of Config.Views. Once Run has begun they are all that
	// counts, so a view that a newer program replaces is still maintained: any worker can drive any view.
	configured []string
	// scope holds those names, and the names of the views below them.
	scope atomic.Pointer[[]string]
	// registry is every view of the last survey, and known the conditions of those to maintain.
	registry []installed
	known    map[string]surveyed
}

// surveyed is a view as a survey finds it.
type surveyed struct {
	condition
	BuildsForCost int64
	CostReason    string
}

// surveySQL goes through JSON for the columns that format 1 lacks.
const surveySQL = "SELECT " + conditionColumns + `,
  coalesce((to_jsonb(v) -> 'builds_for_cost')::bigint, 0), coalesce(to_jsonb(v) ->> 'cost_reason', '')
FROM trellis.view AS v ORDER BY id`

func (k *keeper) covers(name string) bool {
	return len(k.views) == 0 || slices.Contains(*k.scope.Load(), name)
}

// beginWhenReady waits for a server that is out of reach, and in a rolling deploy for the first install.
func (k *keeper) beginWhenReady(ctx context.Context) error {
	const untilReachable = -1
	waiting := outage{log: k.log, what: "starting"}
	for {
		err := k.retry(ctx, untilReachable, func() error { return k.begin(ctx) })
		if !k.rolling || !noSchema(err) {
			return err
		}
		waiting.failed(ctx, err)
		if err := sleep(ctx, choreInterval); err != nil {
			return err
		}
	}
}

// begin checks the configured views, and makes the first survey.
func (k *keeper) begin(ctx context.Context) error {
	k.configured = nil
	for _, view := range k.views {
		v, err := k.findOrAdopt(ctx, view)
		if k.rolling && errors.Is(err, ErrNotInstalled) && !noSchema(err) {
			k.log.WarnContext(ctx, "not installed; it will be maintained once it is", "view", view.Name)
			v, err = installed{Name: view.Name}, nil
		}
		if err != nil {
			return err
		}
		k.configured = append(k.configured, v.Name)
	}
	k.scope.Store(&k.configured)
	return k.survey(ctx)
}

func (k *keeper) run(ctx context.Context) {
	trouble := outage{log: k.log, what: "housekeeping"}
	for sleep(ctx, choreInterval) == nil {
		if err := cmp.Or(k.survey(ctx), k.tidy(ctx)); err == nil {
			trouble.worked(ctx)
		} else if ctx.Err() == nil {
			k.meter.fail()
			trouble.failed(ctx, err)
		}
	}
}

// survey finds the views to maintain, restored ones included, and logs what has become of them.
func (k *keeper) survey(ctx context.Context) error {
	if err := k.adopt(ctx); err != nil {
		return err
	}
	conditions, err := query(ctx, k.pool, read, pgx.RowToStructByPos[surveyed], surveySQL)
	if err != nil {
		return err
	}
	registry := make([]installed, len(conditions))
	for i, c := range conditions {
		registry[i] = c.installed
	}
	if !slices.Equal(registry, k.registry) {
		if err := k.follow(ctx, registry); err != nil {
			return err
		}
		k.registry = registry
	}
	k.logChanges(ctx, slices.DeleteFunc(conditions, func(c surveyed) bool { return !k.covers(c.Name) }))
	return nil
}

const scopeSQL = `
SELECT DISTINCT v.name
FROM trellis.view AS top, unnest(trellis.chain(top.target)) AS below (id) JOIN trellis.view AS v USING (id)
WHERE top.name = ANY ($1)`

// follow takes account of views that were installed, replaced or removed. Each is given
// Config.WorkersPerView only once, or two processes that disagree would take turns for ever.
func (k *keeper) follow(ctx context.Context, registry []installed) error {
	scope, err := query(ctx, k.pool, write, pgx.RowTo[string], scopeSQL, k.configured)
	if err != nil {
		return err
	}
	k.scope.Store(&scope)
	var unseen []string
	for _, v := range registry {
		if k.covers(v.Name) && k.known[v.Name].ID != v.ID {
			unseen = append(unseen, v.Name)
		}
	}
	return k.storeWorkers(ctx, unseen)
}

func (k *keeper) logChanges(ctx context.Context, conditions []surveyed) {
	known := map[string]surveyed{}
	for _, now := range conditions {
		before := k.known[now.Name]
		k.logChange(ctx, before.condition, now.condition)
		if before.ID == now.ID && now.BuildsForCost > before.BuildsForCost {
			k.meter.builtForCost(now.Name, uint64(now.BuildsForCost-before.BuildsForCost))
			k.log.InfoContext(ctx, "a page gave way to a build, which costs less", "view", now.Name, "reason", now.CostReason)
		}
		known[now.Name] = now
	}
	for name := range k.known {
		if !slices.ContainsFunc(k.registry, func(v installed) bool { return v.Name == name }) {
			k.log.WarnContext(ctx, "uninstalled", "view", name)
		}
	}
	k.known = known
}

func (k *keeper) logChange(ctx context.Context, before, now condition) {
	if before == now {
		return
	}
	log := k.log.With("view", now.Name)
	if before.Fingerprint != "" && before.Fingerprint != now.Fingerprint {
		log.WarnContext(ctx, "replaced by another compile", "fingerprint", now.Fingerprint)
	}
	switch halt := now.halt(); {
	case errors.Is(halt, ErrStopped):
		log.ErrorContext(ctx, "stopped", "error", now.Error)
	case halt != nil:
		log.WarnContext(ctx, halt.Error())
	case now.Held > 0:
		log.WarnContext(ctx, "maintaining, with rows or values held", "held", now.Held)
	default:
		log.InfoContext(ctx, "maintaining")
	}
}
