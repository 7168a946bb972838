package runtime

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"

	"github.com/jackc/pgx/v5"
)

// These methods do what the procedures of the same names do. They call the functions
// behind them, as nothing within a CALL can lift a statement_timeout that is running.

// operate finds the view and runs an operation that is safe to repeat.
func (r *Runtime) operate(ctx context.Context, view View, operation func(installed) error) error {
	return about(view.Name, r.retry(ctx, maxAttempts, func() error {
		v, err := r.findOrAdopt(ctx, view)
		if err != nil {
			return err
		}
		return about(v.Name, operation(v))
	}))
}

func (r *Runtime) setState(ctx context.Context, v installed, command string) error {
	if err := r.obstacle(ctx, v); errors.Is(err, ErrDetached) {
		return err
	}
	defer r.announce(ctx, stillWaiting, "view", v.Name)()
	return execute(ctx, r.pool, write, "SELECT trellis.set_state($1, $2)", v.ID, command)
}

// Pause stops maintaining a view once its running page has ended. It stays readable, and its changes are kept.
func (r *Runtime) Pause(ctx context.Context, view View) error {
	return r.operate(ctx, view, func(v installed) error { return r.setState(ctx, v, "pause") })
}

// auditSQL steps a view to a cut that sees nothing, which leaves only the audit to do.
const auditSQL = "SELECT trellis.step(id, '1:1:', '-infinity') FROM trellis.view WHERE id = $1 AND built"

// Resume lets a paused or stopped view be maintained again. It returns [ErrStopped] if the audit finds the fault still there.
func (r *Runtime) Resume(ctx context.Context, view View) error {
	return r.operate(ctx, view, func(v installed) error {
		if err := r.setState(ctx, v, "resume"); err != nil {
			return err
		}
		if err := execute(ctx, r.pool, write, auditSQL, v.ID); err != nil {
			return err
		}
		if err := r.obstacle(ctx, v); !errors.Is(err, ErrHeld) {
			return err
		}
		return nil
	})
}

// Rebuild builds a view afresh from its sources. Readers keep the old rows until it is done.
// Like Release and Repair, it returns [ErrHeld] if it succeeded but something is still held.
func (r *Runtime) Rebuild(ctx context.Context, view View) error {
	return r.operate(ctx, view, func(v installed) error {
		if err := r.setState(ctx, v, "rebuild"); err != nil {
			return err
		}
		if err := r.catchUp(ctx, v, true); err != nil {
			return err
		}
		return r.stillHeld(ctx, v)
	})
}

// Detach drops a view's capture but keeps its table readable, so that a
// migration can change a column that it reads. Installing it again ends that.
func (r *Runtime) Detach(ctx context.Context, view View) error {
	return r.operate(ctx, view, func(v installed) error {
		defer r.announce(ctx, stillWaiting, "view", v.Name)()
		return execute(ctx, r.pool, write, "SELECT trellis.detach(target) FROM trellis.view WHERE id = $1", v.ID)
	})
}

// Repair corrects what Verify finds, by recomputing only the cells that differ.
func (r *Runtime) Repair(ctx context.Context, view View) error {
	return r.operate(ctx, view, func(v installed) error {
		return r.mend(ctx, v, "SELECT trellis.try_mending($1, true, NULL, NULL)", v.ID)
	})
}

// Release tries all the held rows of a view again. One that still fails is held again.
func (r *Runtime) Release(ctx context.Context, view View) error {
	return r.operate(ctx, view, func(v installed) error {
		return r.mend(ctx, v, "SELECT trellis.try_mending($1, false, NULL, NULL)", v.ID)
	})
}

// ReleaseKey is Release for one row of a source table, or with a nil key for
// all of that table's. The key is a JSON object by column name, as in [Held].
func (r *Runtime) ReleaseKey(ctx context.Context, view View, source string, key json.RawMessage) error {
	if key != nil {
		if err := checkObject("key", key); err != nil {
			return about(view.Name, err)
		}
	}
	return r.operate(ctx, view, func(v installed) error {
		table, err := queryRow(ctx, r.pool, lookUp, pgx.RowTo[int64], "SELECT $1::pg_catalog.regclass::pg_catalog.int8", source)
		if err != nil {
			return err
		}
		return r.mend(ctx, v, "SELECT trellis.try_mending($1, false, $2::oid, $3)", v.ID, table, jsonText(key))
	})
}

// mend brings a view up to date, then runs an attempt, until one says that it worked.
func (r *Runtime) mend(ctx context.Context, v installed, attempt string, args ...any) error {
	pauses, progress := busyBackoff(), r.newLoopProgress(v.Name)
	for {
		if err := r.catchUp(ctx, v, true); err != nil {
			return err
		}
		stop := r.announce(ctx, "still recomputing", "view", v.Name)
		done, err := queryRow(ctx, r.pool, write, pgx.RowTo[bool], attempt, args...)
		stop()
		if err != nil {
			return err
		}
		if done {
			return r.stillHeld(ctx, v)
		}
		progress.stepped(ctx, busy)
		if err := sleep(ctx, pauses.next()); err != nil {
			return err
		}
	}
}

// stillHeld is obstacle for the operations that also work on a paused view.
func (r *Runtime) stillHeld(ctx context.Context, v installed) error {
	if err := r.obstacle(ctx, v); !errors.Is(err, ErrPaused) {
		return err
	}
	return nil
}

// Row names a row of a source table.
type Row struct {
	// Source is the table's name, as SQL.
	Source string
	// Key is a JSON object of the primary key's columns, or of all columns without one.
	Key json.RawMessage
	// Prior may hold the values that the row had before. It is needed if the row was deleted, or moved to another group.
	Prior json.RawMessage
}

const recomputeSQL = "SELECT trellis.recompute(target, $2, $3, $4) FROM trellis.view WHERE id OPERATOR(pg_catalog.=) $1"

// Recompute has the next page recompute a row that was written behind capture's back.
func (r *Runtime) Recompute(ctx context.Context, view View, row Row) error {
	if err := row.check(); err != nil {
		return about(view.Name, err)
	}
	return r.operate(ctx, view, func(v installed) error {
		return execute(ctx, r.pool, writeOnPath, recomputeSQL, v.ID, row.Source, jsonText(row.Key), jsonText(row.Prior))
	})
}

// RecomputeTx is Recompute in the caller's transaction, so that it commits with the write. It neither commits nor retries.
func (r *Runtime) RecomputeTx(ctx context.Context, tx pgx.Tx, view View, row Row) error {
	if err := row.check(); err != nil {
		return about(view.Name, err)
	}
	v, err := r.resolve(view, func(sql string) ([]installed, error) {
		rows, _ := tx.Query(ctx, sql, pgx.QueryExecModeExec, view.Name) // Collecting reports the error.
		found, err := pgx.CollectRows(rows, pgx.RowToStructByPos[installed])
		return found, explainMissingSchema(err)
	})
	if err == nil {
		_, err = tx.Exec(ctx, recomputeSQL, pgx.QueryExecModeExec, v.ID, row.Source, jsonText(row.Key), jsonText(row.Prior))
	}
	return about(view.Name, err)
}

func (row Row) check() error {
	if row.Prior != nil {
		if err := checkObject("prior image", row.Prior); err != nil {
			return err
		}
	}
	return checkObject("key", row.Key)
}

func checkObject(what string, text json.RawMessage) error {
	var columns map[string]json.RawMessage
	if json.Unmarshal(text, &columns) != nil || columns == nil {
		return fmt.Errorf(`the %s must be a JSON object by column name, such as {"id": 7}, and is %q`, what, text)
	}
	return nil
}

// jsonText is an argument that is NULL for nil.
func jsonText(value json.RawMessage) *string {
	if value == nil {
		return nil
	}
	return new(string(value))
}
