package runtime

import (
	"context"
	"encoding/json"
	"fmt"
	"time"

	"github.com/jackc/pgx/v5"
)

// State sums up a view's status.
type State string

// The states of a view.
const (
	StateCurrent  State = "current"  // exact
	StateBehind   State = "behind"   // changes are pending
	StateDegraded State = "degraded" // rows or values are held
	StateBuilding State = "building" // a build is due or running
	StatePaused   State = "paused"
	StateStopped  State = "stopped"
	StateDetached State = "detached"
)

// Status is a view's row of trellis.status.
type Status struct {
	View  string
	State State
	// Pending counts the changes that wait, and Lag is the age of the oldest.
	Pending int64
	Lag     time.Duration
	// Held counts the held rows and quarantined values.
	Held int64
	// LogBytes is the size of the logs of the view's sources, which other views may share.
	LogBytes int64
	// Workers is how many of its pages may run at once.
	Workers int
	// Error says why the view is stopped, and BuildReason why it is built again.
	Error, BuildReason string

	// The rest is zero while the database has the trellis schema in format 1.

	// StateBytes is the size of its hidden tables with their indexes, without its own table and the logs.
	StateBytes int64
	// BuildsForCost counts the pages that gave way to a build, which cost less. CostReason says why the last one did.
	BuildsForCost int64
	CostReason    string
	// Notes says what makes the view slow, keeps it behind or needs attention, one thing on each line.
	Notes string
	// Live is set for a live view. QueryReason says why a read of it would now run its query, and is empty if none would.
	Live        bool
	QueryReason string
}

// statusSQL reads what format 1 lacks from the row as JSON, where a missing column is NULL.
const statusSQL = `
SELECT name, state, coalesce(pending, 0), lag, held, coalesce(log_bytes, 0), workers, coalesce(error, ''), coalesce(build_reason, ''),
  coalesce(later.state_bytes, 0), coalesce(later.builds_for_cost, 0), coalesce(later.cost_reason, ''),
  coalesce(array_to_string(later.notes, E'\n'), ''), coalesce(later.live, false), coalesce(later.query_reason, '')
FROM trellis.status AS s, jsonb_to_record(to_jsonb(s))
  AS later (state_bytes bigint, builds_for_cost bigint, cost_reason text, notes text[], live boolean, query_reason text)
WHERE $1::text[] IS NULL OR name = ANY ($1) ORDER BY name`

// Status returns the status of views, or else of all the runtime's, by name.
func (r *Runtime) Status(ctx context.Context, views ...View) ([]Status, error) {
	names, err := r.names(ctx, r.orConfigured(views))
	if err != nil {
		return nil, err
	}
	return query(ctx, r.pool, read, pgx.RowToStructByPos[Status], statusSQL, names)
}

// Held is a source row that a view cannot evaluate and leaves out, or a value of the target that fails and is NULL.
type Held struct {
	View string
	// Source is the table of a row, and empty for a value.
	Source string
	// Key is a JSON object by column name: the row's primary key, or the value's group.
	Key json.RawMessage
	// Column is the column of a value, and empty for a row.
	Column string
	Error  string
	Since  time.Time
	// Attempts counts the tries of a row, and RetryAt is when the next is due. Both are zero for a value.
	Attempts int
	RetryAt  time.Time
}

// String says what is held, and why.
func (h Held) String() string {
	if h.Source == "" {
		return fmt.Sprintf("column %s of %s (%s)", h.Column, h.Key, h.Error)
	}
	return fmt.Sprintf("row %s of %s (%s)", h.Key, h.Source, h.Error)
}

const heldSQL = `
SELECT v.name, coalesce(h.source::text, ''), coalesce(h.key, '{}')::text, coalesce(h.output::text, ''), coalesce(h.error, ''),
  h.held_at, coalesce(h.attempts, 0), CASE WHEN isfinite(h.retry_at) THEN h.retry_at END
FROM trellis.held AS h JOIN trellis.view AS v ON v.target = h.view
WHERE $1::text[] IS NULL OR v.name = ANY ($1) ORDER BY 1, 2, h.key, 4`

func scanHeld(row pgx.CollectableRow) (Held, error) {
	var h Held
	var retryAt *time.Time
	err := row.Scan(&h.View, &h.Source, (*[]byte)(&h.Key), &h.Column, &h.Error, &h.Since, &h.Attempts, &retryAt)
	if retryAt != nil {
		h.RetryAt = *retryAt
	}
	return h, err
}

// Held lists what views, or else all the runtime's, are holding.
func (r *Runtime) Held(ctx context.Context, views ...View) ([]Held, error) {
	names, err := r.names(ctx, r.orConfigured(views))
	if err != nil {
		return nil, err
	}
	return query(ctx, r.pool, read, scanHeld, heldSQL, names)
}

// Difference is a group of the target, or a cell of a hidden table, that is not what it should be.
type Difference struct {
	// Relation is the target or the hidden table.
	Relation string
	Key      json.RawMessage
	// Expected is nil for what should not be there, and Actual for what is missing.
	Expected, Actual json.RawMessage
}

const verifySQL = `
SELECT d.relation, d.key::text, d.expected::text, d.actual::text
FROM trellis.verify((SELECT target FROM trellis.view WHERE id = $1)) AS d ORDER BY d.relation, d.key`

// Verify compares a view's target and hidden tables with its sources, and returns
// no differences when they are exact. It allows for pending changes and blocks no writer.
func (r *Runtime) Verify(ctx context.Context, view View) ([]Difference, error) {
	v, err := r.find(ctx, view)
	if err != nil {
		return nil, err
	}
	defer r.announce(ctx, "still verifying", "view", v.Name)()
	differences, err := query(ctx, r.pool, read, func(row pgx.CollectableRow) (d Difference, err error) {
		err = row.Scan(&d.Relation, (*[]byte)(&d.Key), (*[]byte)(&d.Expected), (*[]byte)(&d.Actual))
		return d, err
	}, verifySQL, v.ID)
	return differences, about(v.Name, err)
}
