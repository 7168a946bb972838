package property_test

import (
	"context"
	"errors"
	"strings"

	"github.com/jackc/pgx/v5/pgconn"

	"github.com/trellisc/trellisc/internal/suites/property"
	"github.com/trellisc/trellisc/internal/testkit/oracle"
	"github.com/trellisc/trellisc/internal/testkit/script"
)

// deleteHeldRows takes the rows that the view in held.view leaves out from its sources, and no others.
const deleteHeldRows = `
	DO $$ DECLARE doomed record; BEGIN
		FOR doomed IN SELECT conrelid::regclass AS child, conname FROM pg_constraint
			WHERE contype = 'f' AND conparentid = 0 AND connamespace = 'public'::regnamespace
		LOOP
			EXECUTE format('ALTER TABLE %s DROP CONSTRAINT %I', doomed.child, doomed.conname);
		END LOOP;
		PERFORM trellis.lock_view(id, exclusive => true, wait => true) FROM trellis.view;  -- passes the guards on their targets
		FOR doomed IN SELECT * FROM trellis.held WHERE view = current_setting('held.view')::regclass LOOP
			EXECUTE format('DELETE FROM %1$s WHERE (tableoid, ctid) IN (SELECT tableoid, ctid FROM %1$s AS r '
				'WHERE NOT EXISTS (SELECT FROM jsonb_each($1) AS c WHERE c.value::text <> (to_jsonb(r.*) -> c.key)::text) LIMIT $2)', doomed.source)
			USING doomed.image, doomed.n;
		END LOOP;
	END $$`

func (r *trial) hasBadRows(ctx context.Context) (bad bool, err error) {
	query := r.Headers[property.BadHeader]
	if query == "" {
		return false, nil
	}
	if err = r.worker.QueryRow(ctx, query).Scan(&query); err == nil {
		err = r.worker.QueryRow(ctx, query).Scan(&bad)
	}
	return bad, err
}

// compareWithoutHeldRows compares a target with what its query returns once the held rows are gone.
// No query gives a quarantined value or a removal that is held, so those are left to trellis.verify.
func (r *trial) compareWithoutHeldRows(ctx context.Context, view script.View) (err error) {
	var comparable bool
	err = r.worker.QueryRow(ctx, "SELECT NOT EXISTS (SELECT FROM trellis.held WHERE view = $1::regclass AND (source IS NULL OR n < 0))", view.Name).Scan(&comparable)
	if err != nil || !comparable {
		return err
	}
	defer func() {
		_, undone := r.worker.Exec(ctx, "ROLLBACK")
		err = errors.Join(err, undone)
	}()
	if _, err := r.worker.Exec(ctx, "BEGIN; SET LOCAL jit = off; SET LOCAL held.view = "+view.Name+";"+view.Settings+deleteHeldRows); err != nil {
		return err
	}
	want, err := oracle.Read(ctx, r.worker, view.Query)
	if isDataError(err) && r.Headers[property.HoldsHeader] == "" {
		return nil // where a bad row may fail a condition, whether the query meets it depends on the plan
	} else if err != nil {
		return err
	}
	got, err := oracle.Read(ctx, r.worker, "TABLE "+view.Name)
	if err != nil {
		return err
	}
	return oracle.Compare(want, got, r.Options())
}

func isDataError(err error) bool {
	server, ok := errors.AsType[*pgconn.PgError](err)
	return ok && strings.HasPrefix(server.Code, "22")
}
